"""Stream repair as a runtime plugin, for the web UI and for other SDKs.

``_bundle`` gathers the plugin's files from ``_js/heal-plugin``, ``_install`` puts them into a
profile, ``_child`` is the healer process that the installed plugin starts, and ``_settings``
decides what its page shows and saves. The commands `plugin` and `web` are its only users.
"""

from ._install import Profile, load_profile

__all__ = ["Profile", "load_profile"]
