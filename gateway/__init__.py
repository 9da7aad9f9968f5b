"""An MCP gateway: one endpoint in front of a company's MCP servers and REST APIs.

The supported interfaces are the command line, the config file and the HTTP routes. The only name offered for
import is `__version__`; every submodule is internal and may change in any release.
"""

__all__ = ["__version__"]
__version__ = "0.1.0"
