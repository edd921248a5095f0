import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from reprolm.data.filter import shuffle
from reprolm.runtime.executor import Executor
from reprolm.runtime.settings import ExecutorSettings

keys = st.sampled_from([0, 1, 2**63 - 1, 2**63, 2**64 - 1]) | st.integers(0, 2**64 - 1)


@given(st.lists(st.lists(keys, max_size=9), max_size=12), keys, keys)
def test_a_shuffle_is_a_stable_sort(batches, low, high):
    with (
        tempfile.TemporaryDirectory() as scratch,
        patch.multiple(shuffle, RUN_RECORDS=5, FAN_IN=3),
    ):
        writer, records = shuffle.RunWriter(Path(scratch), "run"), []
        for batch in batches:
            values = range(len(records), len(records) + len(batch))
            writer.add(np.array(batch, np.uint64), np.array(values, np.uint64))
            records += zip(batch, values, strict=True)
        runs = {Path(scratch, name): size for name, size in writer.finish().items()}
        executor = Executor(ExecutorSettings(workers=1))
        spans = shuffle.shuffle(runs, shuffle.ALL_KEYS, executor, Path(scratch))

        def read(span):
            return list(zip(*span.read().tolist(), strict=True))

        assert [record for span in spans for record in read(span)] == sorted(records)
        chosen = [record for record in sorted(records) if low <= record[0] < high]
        assert read(shuffle.within(spans, low, high)) == chosen
