"""The source of the device that ``rushlight new-device`` writes, under the name mydevice."""
