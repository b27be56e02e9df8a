default_scope = "mmsgg"
runner_type = "SceneGraphRunner"

default_hooks = dict(
    data=dict(type="TrainingLabelsHook"),
    logger=dict(type="LoggerHook", interval=50),
    checkpoint=dict(type="SafeCheckpointHook", interval=1),
)
log_processor = dict(type="LogProcessor", window_size=50, num_digits=3)
randomness = dict(seed=0)

load_from = None
resume = False
