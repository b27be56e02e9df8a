"""How much a user's file may hold, far above real use. docs/formats.md lists the same."""

MAX_FILE_BYTES = 2 * 1024**3
MAX_LINE_BYTES = 256 << 20
MAX_LINES = 10_000_000
# A triplet's three labels then fit in one 64-bit number.
MAX_CLASSES = 1_000_000
# Scoring compares every true entity of an image with every predicted one.
MAX_ENTITIES = 5000
MAX_TRUE_RELATIONS = 100_000
MAX_PREDICTED_RELATIONS = 1_000_000
MAX_COORDINATE = 1_000_000
# Just under the size at which Pillow itself refuses a file.
MAX_PIXELS = 175_000_000
MAX_RLE_LENGTH = 10_000_000
MAX_POLYGONS = 10_000
# pycocotools holds five points for each pixel of an outline.
MAX_OUTLINE = 1_000_000
# Training holds a byte for each pixel of each of an image's masks.
MAX_MASK_BYTES = 4 * 1024**3
