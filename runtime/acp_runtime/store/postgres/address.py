"""A database's URL, and error messages that name it without its password."""

import psycopg
from psycopg.conninfo import conninfo_to_dict

from acp_runtime.base.errors import Failure

_MALFORMED = (
    "the session store's URL is malformed: write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
    "and percent-encode any @, /, % or space within a part"
)


class Address:
    def __init__(self, url: str) -> None:
        try:
            self.parameters = {name: str(value) for name, value in conninfo_to_dict(url).items()}
        except psycopg.Error, UnicodeError:
            raise Failure("invalid_input", _MALFORMED) from None  # libpq's own words quote the URL
        host, port, database = (self.parameters.get(part, "") for part in ("host", "port", "dbname"))
        if "@" in host + port + database:  # the rest of a password that holds a bare @ or /
            raise Failure("invalid_input", _MALFORMED)
        self.name = f"postgresql://{host}{port and ':'}{port}/{database}"

    def failure(self, cause: object, remedy: str = "") -> Failure:
        said = " ".join(str(cause).split())
        for secret in filter(None, map(self.parameters.get, ("password", "sslpassword"))):
            said = said.replace(secret, "***")
        return Failure("store_failed", f"the session store {self.name} cannot be used: {said}{remedy}")
