"""How settings are laid over one another."""

from typing import get_args

from aiida_msml.engine.settings.base import OPTIONAL_GROUPS, Settings
from aiida_msml.engine.settings.study import StudySettings


def optional_groups(settings):
    for name, field in settings.model_fields.items():
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Settings):
                yield from [name] if type(None) in get_args(field.annotation) else []
                yield from optional_groups(kind)


def test_every_optional_group_of_a_study_is_known_as_one():
    assert set(optional_groups(StudySettings)) == OPTIONAL_GROUPS


def test_null_turns_an_optional_group_off_and_leaves_any_other_as_it_was():
    dynamics = {"thermostat": {"temperature": 300}, "zhu_nakamura": {"max_gap": 0.2}}
    study = StudySettings.parse({"dynamics": dynamics, "learning": {"committee": {}}})
    changed = study.changed(dynamics=dict.fromkeys(dynamics), learning={"committee": None})
    assert changed.dynamics.thermostat is None and changed.learning.committee is None
    assert changed.dynamics.zhu_nakamura.max_gap == 0.2
