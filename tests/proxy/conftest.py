from tests.support.proxy import no_delay, proxy

__all__ = ["no_delay", "proxy"]
