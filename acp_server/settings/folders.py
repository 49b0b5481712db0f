"""Where our settings and data live."""

import os
from typing import NamedTuple

lazy import platformdirs

_APP = "acp-server"


class Folders(NamedTuple):
    settings: str
    data: str

    @classmethod
    def find(cls) -> Folders:
        if home := os.environ.get("ACP_SERVER_HOME"):
            home = os.path.realpath(os.path.expanduser(home))
            return cls(home, home)
        usual = platformdirs.user_config_dir(_APP, False), platformdirs.user_data_dir(_APP, False)
        return cls(*map(os.path.realpath, usual))

    @property
    def config_file(self) -> str:
        return os.path.join(self.settings, "config.toml")

    @property
    def hooks_file(self) -> str:
        return os.path.join(self.settings, "hooks.json")

    @property
    def store(self) -> str:
        return os.path.join(self.data, "store")

    @property
    def checkpoints(self) -> str:
        return os.path.join(self.data, "checkpoints")

    @property
    def prices(self) -> str:
        return os.path.join(self.data, "known-models.json")

    @property
    def grants(self) -> str:
        return os.path.join(self.data, "grants")
