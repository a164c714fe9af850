"""The words of an exported model's handle, and those of the data that describe a variant."""

from bevel.export.interpreter import PHASE_WORDS
from bevel.export.steps import Phase

MESSAGE_BYTES = 1024

# A handle starts with these. ALLOCATION and BLOCK are what to free for it and for its tensors, of
# which CAPACITY bytes start at BASE: each fitting variant's state, and then the ARENA of them all.
# CURRENT is the region of the variant that holds the outputs. The inputs' dims follow the message.
DIRECTORY, ALLOCATION, THREADS, POOL, BLOCK, BASE, CAPACITY, ARENA = range(8)
IS_SHAPED, CURRENT, INPUTS, MESSAGE_LENGTH, MESSAGE = range(8, 13)
DIMS = MESSAGE + MESSAGE_BYTES // 8

# Each variant has a region of the handle. UNFIT is the message of a guard that the shapes missed,
# FAULT that of its last phase, and RESTART the command that its next run starts at.
UNFIT, FAULT, RESTART, STATE_BYTES, ARENA_BYTES, STATE, OUTPUTS = range(7)
# An output's words.
ADDRESS, RANK, SHAPE = range(3)

# A variant's record, in the data. The first three are places in the handle. IS_CERTAIN says that
# it has no guard on elements, and COMPLAINTS is where the offset of each command's message is.
REGION, CONTEXT, REGISTERS, IS_CERTAIN, COMPLAINTS, PHASES = range(6)
RECORD_WORDS = PHASES + PHASE_WORDS * len(Phase)

# What the C functions return, by the names that the header gives them.
STATUSES = {
    "OK": "Success",
    "BAD_SHAPE": "The model cannot take these shapes, or not with these values",
    "BAD_INPUT": "An input holds a value that the model cannot take, such as an index",
    "NO_MEMORY": "The tensors do not fit in memory",
    "BAD_CALL": "A pointer is NULL or misplaced, or the shapes have not been given",
}
OK, BAD_SHAPE, BAD_INPUT, NO_MEMORY, BAD_CALL = range(len(STATUSES))
