"""Input size limits. docs/security.md lists them for users."""

MAX_MESSAGE_BYTES = 4 * 2**20
MAX_CHECKPOINT_BYTES = 64 * 2**20
CHECKPOINT_CHUNK_BYTES = 2**20
MAX_REPLAY_SAMPLE_BYTES = 16 * 2**20
# Of one file, and of all that a run uses.
MAX_RECORDING_BYTES, MAX_RECORDING_STEPS = 32 * 2**20, 200_000
MAX_WORKER_LOG_BYTES = 32 * 2**10
MAX_WORKERS = 1024
# A checkpoint holds three float32 copies of the parameters, and its header.
MAX_PARAMETERS = 5_000_000
MAX_SIDES = 16
MAX_SIDE_NAME_LENGTH = 48
MAX_OBSERVATION_SIZE = 8192
MAX_ACTION_SIZE = 1024
MAX_CHOICES = 2048  # branches times the categories of the largest
MAX_ACTION_REPEAT = 1000
MAX_ACTION_DEPTH = 16  # of nested Dict and Tuple spaces, and of an array's axes
MAX_REPLAY_BYTES = 8 * 2**30
MAX_OBSERVATIONS_PER_CALL = 4096
MAX_INITIAL_CONDITIONS_PER_CALL = 4096
MAX_SCENARIO_BYTES = 2**18
MAX_OPTION_CHOICES = 256
MAX_WRAPPERS = 16
MAX_METRICS = 64
MAX_METRIC_NAME_LENGTH = 64
MAX_ENGINE_MESSAGE_BYTES = 16 * 2**20
MAX_ENGINE_AGENTS = 4096  # in one batch, over all copies of the game
MAX_ENGINE_COPIES = 64
MAX_SWEEP_CELLS = 1024
MAX_QUEUED_RUNS = 256
RUN_ID_PATTERN = r"[a-z0-9-]{1,63}"
MAX_SETTINGS_BYTES = 64 * 2**10
MAX_OPPONENT_BYTES = MAX_MESSAGE_BYTES - 2**18  # a run's fixed opponents, in one message
CLOSE_TIMEOUT_SECONDS = 30  # for all of a worker's environment instances to close
