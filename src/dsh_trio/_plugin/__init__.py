"""Stream repair as a runtime plugin, for the web UI and for other SDKs.

``bundle/`` and ``page/`` hold the plugin's files, ``_install`` puts them into a profile, and
``_child`` is the healer process that the installed plugin starts.
"""
