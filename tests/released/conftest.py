from tests.clients.cli.programs import kfuse

__all__ = ["kfuse"]
