from bisect import bisect_left

from hypothesis import given
from hypothesis import strategies as st

from gpucf.data.arrays import Text
from gpucf.data.text_search import search_sorted

words = st.text("aé\0z", max_size=3)


@given(st.sets(words), st.lists(words))
def test_places_are_those_of_pythons_bisection(known, wanted):
    ordered = sorted(known)
    places, is_found = search_sorted(Text.of_strings(ordered), Text.of_strings(wanted))
    assert places.tolist() == [bisect_left(ordered, word) for word in wanted]
    assert is_found.tolist() == [word in known for word in wanted]
