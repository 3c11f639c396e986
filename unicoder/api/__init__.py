"""The Python API: one function a command, whose keywords are its flags."""
