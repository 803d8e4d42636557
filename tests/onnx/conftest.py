from tests.clients.cli.programs import client, kfuse

__all__ = ["client", "kfuse"]
