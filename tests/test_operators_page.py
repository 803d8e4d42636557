import kfuse
from docs.list_operators import PAGE, page


def test_the_page_lists_what_the_server_compiles():
    current = page(kfuse.Client().capabilities()["ops"])
    assert PAGE.read_text() == current, "run docs/list_operators.py"
