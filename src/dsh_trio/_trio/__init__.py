"""The Trio layer: it moves bytes and owns lifetimes. The decisions are in `sansio`."""
