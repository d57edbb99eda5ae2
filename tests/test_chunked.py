import pytest
from hypothesis import given
from hypothesis import strategies as st

from frouter.net.chunked import dechunk

CHUNKS = st.lists(st.binary(min_size=1, max_size=40) | st.sampled_from([b"\r\n", b"0\r\n\r\n", b"5\r\n"]))
EXTENSIONS = st.sampled_from([b"", b";name=value", b" "])
TRAILERS = st.sampled_from([b"", b"Server-Timing: 1\r\n"])


def framed(chunks, extension, trailers):
    body = b"".join(b"%x%b\r\n%b\r\n" % (len(chunk), extension, chunk) for chunk in chunks)
    return body + b"0%b\r\n%b\r\n" % (extension, trailers)


@given(CHUNKS, EXTENSIONS, TRAILERS, st.integers(1, 200))
def test_the_content_is_the_same_however_it_arrives(chunks, extension, trailers, step):
    body = framed(chunks, extension, trailers)
    arrivals = [body[at : at + step] for at in range(0, len(body), step)]
    assert b"".join(dechunk(arrivals)) == b"".join(chunks)


@given(CHUNKS, EXTENSIONS, TRAILERS, st.data())
def test_a_body_cut_anywhere_is_an_error(chunks, extension, trailers, data):
    body = framed(chunks, extension, trailers)
    with pytest.raises(ValueError):
        list(dechunk([body[: data.draw(st.integers(0, len(body) - 1))]]))


def test_what_arrived_together_comes_in_one_piece_without_waiting_for_more():
    arrivals = iter([b"1\r\na\r\n1\r\nb\r\n3\r\nc", b"unread"])
    assert next(dechunk(arrivals)) == b"abc"
    assert next(arrivals) == b"unread"
