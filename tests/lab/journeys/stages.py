"""Runs a journey: a list of stages that one cluster goes through."""

import time


def follow(subject, *stages, after_each=None):
    """Call each stage with `subject`, in order, and `after_each` after it. A failure names its stage."""
    for number, stage in enumerate(stages, 1):
        title = f"stage {number} of {len(stages)}, {stage.__name__}"
        print(f"=== {title}")
        start = time.monotonic()
        _call(stage, subject, f"The journey failed in {title}.")
        if after_each:
            _call(after_each, subject, f"The journey failed in {after_each.__name__}, after {title}.")
        print(f"=== {stage.__name__} took {time.monotonic() - start:.0f} s")


def _call(function, subject, note):
    try:
        function(subject)
    except BaseException as error:  # an interrupt too, so that a stage that hangs is named
        error.add_note(note)
        raise
