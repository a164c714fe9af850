import numpy as np
import pytest

from bevel import BevelError, Session
from tests.support import assert_close, onnx_bytes, random_floats, run_onnxruntime
from tests.support.guarded import guarded_session

INPUTS = "float[B,N,4] boxes, float[B,C,N] scores, int64[1] most, float[1] overlap"


@pytest.mark.parametrize(("centred", "floor"), [(0, ", floor"), (1, "")])
def test_suppression_keeps_the_boxes_that_onnxruntime_keeps(centred, floor):
    call = f"NonMaxSuppression<center_point_box={centred}>(boxes, scores, most, overlap{floor})"
    model = onnx_bytes(f"g ({INPUTS}) => (y) {{ y = {call} }}", floor=np.float32([0.5]))
    sessions = [guarded_session(model), Session(model, backends=["cpu", "reference"], threads=1)]
    for count, most, overlap in [(150, 1000, 0.3), (37, 4, 0), (5, 0, 0.5), (0, 3, 0.5), (9, 9, 1)]:
        feeds = {
            "boxes": random_floats(2, count, 4).round(1),  # Some are flipped, and some are empty.
            "scores": random_floats(2, 3, count).round(1),  # Many are tied.
            "most": np.array([most]),
            "overlap": np.float32([overlap]),
        }
        for session in sessions:
            assert_close(session.run(feeds), run_onnxruntime(model, feeds))
    with pytest.raises(BevelError, match="iou_threshold"):
        sessions[0].run(feeds | {"overlap": np.float32([2])})
