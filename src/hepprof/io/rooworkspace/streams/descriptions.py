"""The names of types, and a file's descriptions of its classes: its streamer infos."""

from hepprof.formula.compile.jit import helper
from hepprof.io.rooworkspace.streams import cursor as r
from hepprof.io.rooworkspace.streams import tables as c
from hepprof.io.rooworkspace.streams.cursor import as_int
from hepprof.io.rooworkspace.streams.tables import Tables

_NEW_CLASS, _IS_CLASS = 0xFFFFFFFF, 0x80000000
_OPEN, _CLOSE, _COMMA, STAR = b"<>,*"
_BASE = int.from_bytes(b"BASE")


@helper
def hash_of(t: Tables, name: int, letters: int) -> int:
    value = 0
    for at in range(name, name + letters):
        value = (value * 1_000_003 + as_int(t.text[at])) & (2**62 - 1)
    return value


@helper
def next_word(t: Tables, key: int, after: int) -> int:
    """The next word with that hash, or with `after` at -1 the first; -1 if there is none."""
    word = as_int(t.buckets[key % c.BUCKETS] if after < 0 else t.words[after].next)
    passed = 0
    while word >= 0 and t.words[word].hash != key:
        word, passed = t.words[word].next, passed + 1
    r.spend(t, passed >> 2)
    return word


@helper
def form_of(t: Tables, name: int, letters: int) -> tuple[int, int]:
    """What a name stands for, whatever its template arguments, and the code that goes with that."""
    head = 0
    while head < letters and t.text[name + head] != _OPEN:
        head += 1
    word = next_word(t, hash_of(t, name, head), -1)
    return (c.UNKNOWN, 0) if word < 0 else (t.words[word].form, t.words[word].code)


@helper
def argument(t: Tables, name: int, letters: int, which: int) -> tuple[int, int]:
    """A template's first or second."""
    depth, start, commas = 0, name, 0
    for at in range(name, name + letters):
        letter = as_int(t.text[at])
        if depth == 1 and letter in (_COMMA, _CLOSE):
            if commas == which and at > start:
                return start, at - start
            commas += 1
        depth += int(letter == _OPEN) - int(letter == _CLOSE)
        if depth == 1 and letter in (_COMMA, _OPEN):
            start = at + 1
    r.blame(t, c.BAD_ROW, name, letters)
    return name, letters


@helper
def class_of(t: Tables, name: int, letters: int, version: int, checksum: int) -> int:
    """The word with the rows of a class, by its checksum or else its version; the latest if that is -1."""
    key, found = hash_of(t, name, letters), -1
    word = first = next_word(t, key, -1)
    while word >= 0 and (found < 0 or version <= 0) and not t.state[0].error:
        own = t.words[word]
        is_later = version < 0 and (found < 0 or own.high > t.words[found].high)
        is_meant = own.checksum == checksum >= 0 or (found < 0 and own.low <= version <= own.high)
        found = word if own.form == c.CLASS and (is_later or is_meant) else found
        r.spend(t, int(word != first))
        word = next_word(t, key, word)
    if checksum >= 0 and (found < 0 or t.words[found].checksum != checksum):  # it may have another of its names
        r.spend(t, len(t.words) >> 4)
        for other in range(len(t.words)):
            found = other if t.words[other].checksum == checksum else found
    if found < 0 and not t.state[0].error:
        t.state[0].version = version
        r.blame(t, c.UNDESCRIBED, name, letters)
    if first >= 0:
        t.words[first].used = found
    return found


@helper
def counter_of(t: Tables, index: int) -> int:
    """Where the length of a row's array was last met, in its own class or a base."""
    row, first = t.rows[index], next_word(t, t.rows[index].counter_class, -1)
    if first >= 0 and t.words[first].used >= 0:
        word = t.words[t.words[first].used]
        r.spend(t, max(word.rows, 0) >> 2)
        for other in range(word.row, word.row + word.rows):
            if hash_of(t, t.rows[other].name, t.rows[other].letters) == row.counter:
                return as_int(t.rows[other].seen)
    r.blame(t, c.BAD_ROW, row.type, row.type_letters)
    return -1


@helper
def follow(t: Tables, tag: int) -> tuple[int, int]:
    """Where an object starts, and the letters of its class, whose name is put at POINTED.

    A class is named where it first occurs. Later objects give the tag of that place.
    """
    at = tag - t.shift
    kind = r.peek(t, at + 4, 4)
    if r.end_of(t, at) < 0 or not kind & _IS_CLASS:
        r.fail(t, c.NO_OBJECT)
        return 0, 0
    name = at + 8 if kind == _NEW_CLASS else kind - _IS_CLASS - t.shift + 4
    size = 0
    while size <= c.MAX_NAME and r.peek(t, name + size, 1):
        size += 1
    if r.peek(t, name - 4, 4) != _NEW_CLASS or not size:
        r.fail(t, c.NO_CLASS)
    r.spend(t, size >> 6)
    return at + 8 + (size + 1 if kind == _NEW_CLASS else 0), r.copy_name(t, name, size, c.POINTED, True)


@helper
def tag_of(t: Tables) -> int:
    """A pointer is the object itself, or the tag of an earlier one."""
    return r.skip(t) + t.shift if r.end_of(t, t.state[0].at) >= 0 else r.number(t, 4)


@helper
def index_descriptions(t: Tables) -> None:
    """Adds the classes in a TList of TStreamerInfos to the known words, which hide them."""
    s = t.state[0]
    known, end = s.words, r.end_of(t, 0)
    t.buckets[:] = -1
    _link(t, 0, known)
    _enter_named(t, 0)
    for _ in range(r.count(t)):
        at, letters = follow(t, tag_of(t))
        r.text(t)
        if s.error:
            return
        if form_of(t, c.POINTED, letters)[0] == c.INFO:
            after = s.at
            _add_class(t, at)
            s.at = after
    if s.at != end:
        r.blame(t, c.WRONG_LENGTH, t.words[1].name, t.words[1].letters)  # TList
    t.buckets[:] = -1
    _link(t, known, s.words)
    _link(t, 0, known)


@helper
def _link(t: Tables, first: int, stop: int) -> None:
    for word in range(first, stop):
        own = t.words[word]
        own.hash = hash_of(t, own.name, own.letters)
        own.next, t.buckets[own.hash % c.BUCKETS] = t.buckets[own.hash % c.BUCKETS], word


@helper
def _enter_named(t: Tables, at: int) -> tuple[int, int]:
    """The name of an object whose first bases lead to a TObject and that name. The cursor is left behind it."""
    t.state[0].at = 0
    r.advance(t, r.past_object(t, r.past_headers(t, at)))
    return r.text(t)


@helper
def _stored(t: Tables, start: int, size: int, is_type: bool) -> tuple[int, int]:
    s = t.state[0]
    letters = r.copy_name(t, start, size, s.text, is_type)
    s.text += letters
    return s.text - letters, letters


@helper
def _add_class(t: Tables, info: int) -> None:
    """A TNamed, the checksum, the version, and a TObjArray of elements. Damage shows only if the class is needed."""
    s = t.state[0]
    if s.words >= len(t.words):
        s.error = c.OVERSPENT
        return
    word, (start, size) = t.words[s.words], _enter_named(t, info)
    word.name, word.letters = _stored(t, start, size, True)
    r.text(t)
    word.form, word.used, word.checksum, word.row = c.CLASS, -1, r.number(t, 4), s.rows
    word.low = word.high = r.number(t, 4)
    is_bookkeeping = form_of(t, word.name, word.letters)[0] == c.BOOKKEEPING
    elements = follow(t, tag_of(t))[0]
    is_whole = s.at == r.end_of(t, info)
    _enter_named(t, elements)
    rows = r.count(t)
    r.advance(t, 4)
    for _ in range(rows):
        element = follow(t, tag_of(t))[0]
        if s.error:
            break
        after = s.at
        _add_row(t, element, is_bookkeeping)
        s.at = after
    word.rows = s.rows - word.row
    if s.error > c.FULL or not (is_whole and s.at == r.end_of(t, elements)):
        s.error, word.rows = s.error * (s.error <= c.FULL), -1
    s.words += 1


@helper
def _add_row(t: Tables, element: int, is_bookkeeping: bool) -> None:
    s = t.state[0]
    if s.rows >= len(t.rows):
        s.error = c.OVERSPENT
        return
    row, (name, letters) = t.rows[s.rows], _enter_named(t, element)
    r.text(t)
    at = r.advance(t, 36)
    row.code, row.length, row.seen = r.peek(t, at, 4), r.peek(t, at + 8, 4), -1
    row.counter = row.counter_class = -1
    kind, size = r.text(t)
    is_base = size == 4 and r.peek(t, kind, 4) == _BASE
    row.name, row.letters = _stored(t, name, letters, is_base)
    row.type, row.type_letters = (row.name, row.letters) if is_base else _stored(t, kind, size, True)
    row.use = c.KEPT
    if is_base and form_of(t, row.name, row.letters)[0] >= c.STRING:
        row.code, row.name, row.letters = c.CONTAINER, c.ITEMS_NAME, c.ITEMS_LETTERS
    elif is_base:
        if row.code == 0xFFFFFFFF:  # a TObject that the class leaves out
            return
        row.code = c.BASE
    elif is_bookkeeping:
        form = form_of(t, row.name, row.letters)[0]
        row.use = form if c.KEPT <= form <= c.SOLE else c.DROPPED
    if (40 <= row.code < 60 or row.code == c.LOOP) and s.at < r.end_of(t, element):
        r.advance(t, 4)
        row.counter = _next_hash(t)
        row.counter_class = _next_hash(t)
    s.rows += 1


@helper
def _next_hash(t: Tables) -> int:
    name, letters = r.text(t)
    return hash_of(t, c.POINTED, r.copy_name(t, name, letters, c.POINTED, True))
