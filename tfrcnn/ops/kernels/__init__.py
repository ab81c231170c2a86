"""Everything that depends on the device or the compiler."""
