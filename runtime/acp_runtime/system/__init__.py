"""Every call that differs between operating systems. Only the running one's branch is loaded.

`posix.py` says what each name means. `windows.py` has the same names, and says only what is different there.
"""

import sys

if sys.platform == "win32":
    from acp_runtime.system import windows as _branch
else:
    from acp_runtime.system import posix as _branch

IS_POSIX = sys.platform != "win32"
HOME_VARIABLE = _branch.HOME_VARIABLE

# This process
run = _branch.run
on_signal = _branch.on_signal
read_typed_line = _branch.read_typed_line
return_free_memory = _branch.return_free_memory
allow_open_files = _branch.allow_open_files

# Files
resolve = _branch.resolve
path_from_uri = _branch.path_from_uri
path_for_uri = _branch.path_for_uri
open_without_waiting = _branch.open_without_waiting
copy_owner = _branch.copy_owner
try_lock_byte = _branch.try_lock_byte
unlock_byte = _branch.unlock_byte
try_lock_folder = _branch.try_lock_folder

# Child processes
find_program = _branch.find_program
find_shell = _branch.find_shell
shell_arguments = _branch.shell_arguments
pipe_from_child = _branch.pipe_from_child
pipe_to_child = _branch.pipe_to_child
open_terminal = _branch.open_terminal
wait_readable = _branch.wait_readable
read_available = _branch.read_available
write_all = _branch.write_all
ending_with_us = _branch.ending_with_us
ProcessTree = _branch.ProcessTree
