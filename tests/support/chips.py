def list_on_bus(folder, device, count):
    """Makes the folder look like /sys/bus/pci/devices with that many of one of Google's devices."""
    for number in range(count):
        (slot := folder / f"0000:00:{number:02}.0").mkdir(parents=True)
        for name, value in (("vendor", "0x1ae0"), ("device", device), ("subsystem_device", "0x0")):
            (slot / name).write_text(f"{value}\n")
