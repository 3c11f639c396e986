import langcodes
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unicoder.trainer.base.languages import closest, matching, standard

SPELLINGS = {
    "en": "EN eng eng_Latn English en_XX",
    "fr": "fra fre français",
    "fr-FR": "fr_FR FR-fr",
    "pt-BR": "pt_br por-BR",
    "zh": "cmn zho_Hans zhs zh_cn Mandarin",
    "zh-Hant": "zht zho_Hant",
    "ja": "jp jpn_Jpan",
    "jv": "jav_Latn",
    "ko": "kor_Hang",
    "sw": "swh_Latn swa",
    "sr": "srp_Cyrl",
    "sr-Latn": "sr_latn",
    "tl": "tgl Tagalog",
    "ace-Arab": "ace_Arab",
    "arz": "arz_Arab",
    "bbc": "toba_batak",
    "mine-V2": "mine_v2",
}


@pytest.mark.parametrize("tag", SPELLINGS)
def test_every_spelling_of_a_language_gives_one_tag(tag):
    assert {standard(spelling) for spelling in SPELLINGS[tag].split()} == {tag}


@given(st.sampled_from(sorted(langcodes.data_dicts.LIKELY_SUBTAGS)))
def test_a_standard_tag_stays_as_it_is(tag):
    assert standard(standard(tag)) == standard(tag)


def test_a_stored_tag_matches_its_language_and_no_other_variety():
    stored = "eng", "fr_FR", "pt", "zh_Hant"
    asked = "en", "fr-FR", "zht", "fr", "pt-BR", "zh"
    assert [matching(tag, stored) for tag in asked] == ["eng", "fr_FR", "zh_Hant", None, None, None]


def test_the_closest_tag_is_never_in_another_script():
    assert closest("pt-BR", ["por_Latn"]) == "por_Latn"
    assert closest("sr-Latn", ["srp_Cyrl"]) is None
