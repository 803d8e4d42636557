from tests.clients.client.conftest import kfuse, local_cache, start_replica

__all__ = ["kfuse", "local_cache", "start_replica"]
