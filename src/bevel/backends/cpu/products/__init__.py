"""Float32 matrix products, convolutions and attention. All but depthwise share one tile."""
