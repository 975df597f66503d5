"""An object's bytes as a dict of its members, inherited ones too. Pointers and arrays say only where they lead."""

from hepprof.formula.compile.jit import entry, helper, unpack
from hepprof.io.rooworkspace.streams import cursor as r
from hepprof.io.rooworkspace.streams import descriptions as d
from hepprof.io.rooworkspace.streams import tables as c
from hepprof.io.rooworkspace.streams.tables import Tables

_BY_MEMBER, _ARGUMENT = 0x4000, 2**30 - 1


@entry
def decode(tables: int, argument: int) -> float:
    """Does a task, and returns the bytes written; or minus the error, if it is one that ends all decoding."""
    t = unpack(tables, Tables)
    s, task, first, second = t.state[0], argument >> 60, argument >> 30 & _ARGUMENT, argument & _ARGUMENT
    if task == c.MEMBERS:
        _members(t, first, second)
    elif task == c.ITEM:
        _item(t, first, second)
    elif task == c.BY_MEMBER:
        _by_member(t, first, second)
    elif task == c.COLUMNS:
        _columns(t, first, second)
    elif task == c.LIST_ROWS:
        _list_rows(t, first, second)
    else:
        s.at = s.written = s.error = s.culprit_letters = 0
        if task == c.INDEX:
            d.index_descriptions(t)
            r.put_mark(t, r.NONE)
        else:
            r.advance(t, first)
            r.put_mark(t, r.DICT)
            r.recurse(t, c.MEMBERS if task == c.DECODE else c.LIST_ROWS, c.ASKED, second)
            r.put_mark(t, r.END)
        r.put_damage(t, 0)
    return float(-s.error if s.error else s.written)


@helper
def _members(t: Tables, kind: int, letters: int) -> None:
    """Adds those of one class to an open dict."""
    s, (form, code) = t.state[0], d.form_of(t, kind, letters)
    r.spend(t, 1 + (letters >> 6))
    if form == c.T_OBJECT:
        r.advance(t, r.past_object(t, s.at) + code - s.at)
    elif form == c.T_ARRAY:
        r.put_name(t, c.ARRAY_NAME, c.ARRAY_LETTERS)
        r.put_array(t, code, r.count(t))
    elif form == c.SYMMETRIC:  # it has no header of its own: its base class, then the upper triangle
        size = min(r.peek(t, r.past_object(t, r.skip(t) + 6), 4), _ARGUMENT)
        r.put_name(t, c.ARRAY_NAME, c.ARRAY_LETTERS)
        r.put_array(t, c.DOUBLE, size * (size + 1) // 2)
        r.spend(t, 0 if s.error else size * size)
    else:
        end, version = r.end_of(t, s.at), r.version_of(t)
        if s.at != end:
            checksum = r.number(t, 4) if version == 0 and end >= 0 else -1
            _rows(t, d.class_of(t, kind, letters, version, checksum), end)
        if 0 <= end != s.at:
            r.blame(t, c.WRONG_LENGTH, kind, letters)


@helper
def _rows_of(t: Tables, word: int) -> tuple[int, int]:
    if word >= 0 and t.words[word].rows < 0:
        r.blame(t, c.BAD_ROW, t.words[word].name, t.words[word].letters)
    if t.state[0].error:
        return 0, 0
    r.spend(t, 1 + (t.words[word].rows >> 1))
    return t.words[word].row, t.words[word].row + t.words[word].rows


@helper
def _rows(t: Tables, word: int, end: int) -> None:
    """Damage within something that states its length is an error only for whoever asks for that."""
    s, (first, stop) = t.state[0], _rows_of(t, word)
    for index in range(first, stop):
        row, mark = t.rows[index], s.written
        row.seen, code = s.at, row.code
        if s.error or code == c.REST:
            r.advance(t, max(end - s.at, 0))
            return
        is_sized = code == c.BASE or (code > 60 and code != c.TEXT)
        after = r.end_of(t, s.at) if is_sized else -1
        if row.use == c.DROPPED and after >= 0:
            r.skip(t)
            continue
        if code == c.BASE:
            r.recurse(t, c.MEMBERS, row.type, row.type_letters)
            if s.error > c.FULL and after >= 0:
                s.written = mark
                r.put_int(t, c.DAMAGED_BASE)
                mark = s.written
        else:
            r.put_name(t, row.name, row.letters)
            start = s.written
            _member(t, index, 0)
            if row.use == c.DROPPED:
                s.written = mark
            elif row.use == c.SOLE:
                s.sole, s.sole_end = start, s.written
            mark = start
        if s.error > c.FULL and 0 <= after <= len(t.raw):
            r.put_damage(t, mark)
            s.at, s.sole = after, -1


@helper
def _member(t: Tables, index: int, record: int) -> None:
    """`record` is the object's place in a container that is written member by member."""
    s, row = t.state[0], t.rows[index]
    code, letters = row.code, row.type_letters
    while letters and t.text[row.type + letters - 1] == d.STAR:
        letters -= 1
    if 0 < code < 40 and row.length:
        r.put_array(t, code % 20, row.length)
    elif 0 < code < 40:
        r.put_number(t, code % 20)
    elif 40 <= code < 60:
        if r.number(t, 1):
            r.put_array(t, code - 40, _counted(t, index, record))
        else:
            r.put_mark(t, r.NONE)
    elif code == c.TEXT:
        _text(t)
    elif code in (c.POINTER, 69):
        _pointer(t)
    elif code == c.BASE or 60 < code < 69:
        _instance(t, row.type, letters)
    elif code in (c.CONTAINER, 300, 365):
        end = _sized(t)
        _contents(t, row.type, letters, r.version_of(t))
        if s.at != end:
            r.blame(t, c.WRONG_LENGTH, row.type, letters)
    elif code < 0:
        size = r.count(t)
        r.advance(t, 4 * (code == c.POINTERS_AFTER_BOUND))
        r.put_list(t, size)
        for _ in range(size):
            _pointer(t)
            if code == c.POINTERS_WITH_OPTIONS:
                r.text(t)
    elif code == c.LOOP and row.counter >= 0:
        end, size = _sized(t), _counted(t, index, record)
        r.version_of(t)
        r.put_list(t, size)
        for _ in range(size):
            _instance(t, row.type, letters)
            if s.error or s.at > end:
                break
        r.advance(t, end - s.at)
    else:  # fixed arrays of objects, which no likelihood needs
        r.skip(t)
        r.put_mark(t, r.NONE)


@helper
def _sized(t: Tables) -> int:
    end = r.end_of(t, t.state[0].at)
    if end < 0:
        r.fail(t, c.NO_LENGTH)
    return end


@helper
def _counted(t: Tables, index: int, record: int) -> int:
    return r.peek(t, d.counter_of(t, index) + 4 * record, 4)


@helper
def _text(t: Tables) -> None:
    start, size = r.text(t)
    r.put_text(t, start, size)


@helper
def _pointer(t: Tables) -> None:
    """None, or the tag, place, class and name of an object. The tag 1 is that of the key's own."""
    s, tag = t.state[0], d.tag_of(t)
    if tag == 0 or s.error:
        r.put_mark(t, r.NONE)
        return
    mark = s.written
    at, letters = (0, 0) if tag == 1 else d.follow(t, tag)
    r.put_tuple(t, 4, tag, at)
    r.put_name(t, c.POINTED, letters)
    start = r.past_headers(t, at)
    name = r.past_object(t, start) + 1
    size = r.peek(t, name - 1, 1)
    if size == 255:
        name, size = name + 4, r.peek(t, name, 4)
    is_named = r.peek(t, start, 2) == 1 and name + size <= min(r.end_of(t, start - 6), len(t.raw))
    r.put_text(t, name * is_named, size * is_named)
    r.put_damage(t, mark)


@helper
def _instance(t: Tables, kind: int, letters: int) -> None:
    """An object inside another: a dict that also has its class, or else its SOLE member."""
    s = t.state[0]
    mark, outer, outer_end, s.sole = s.written, s.sole, s.sole_end, -1
    r.put_mark(t, r.DICT)
    r.put_int(t, c.KIND)
    r.put_name(t, kind, letters)
    r.recurse(t, c.MEMBERS, kind, letters)
    r.put_mark(t, r.END)
    if s.sole >= 0 and not s.error:
        r.keep_only(t, mark, s.sole, s.sole_end)
    s.sole, s.sole_end = outer, outer_end


@helper
def _item(t: Tables, kind: int, letters: int) -> None:
    """A value of any type, without a header unless it is an object. A pair is a list of two."""
    form, code = d.form_of(t, kind, letters)
    r.spend(t, (letters >> 6) + (form == c.PAIR))
    if form == c.UNIQUE or (letters and t.text[kind + letters - 1] == d.STAR):
        _pointer(t)
    elif form == c.NUMBER:
        r.put_number(t, code)
    elif form in (c.STRING, c.T_STRING):
        _text(t)
    elif form < c.PAIR:
        _instance(t, kind, letters)
    else:
        size, (first, first_letters) = 1 if form == c.PAIR else r.count(t), d.argument(t, kind, letters, 0)
        inner, code = d.form_of(t, first, first_letters)
        if form == c.SEQUENCE and inner == c.NUMBER and t.text[first + first_letters - 1] != d.STAR:
            r.put_array(t, code, size)
            return
        second, second_letters = (first, first_letters) if form == c.SEQUENCE else d.argument(t, kind, letters, 1)
        if form != c.PAIR:
            r.put_list(t, size)
        for _ in range(size):
            if form != c.SEQUENCE:
                r.put_list(t, 2)
                r.recurse(t, c.ITEM, first, first_letters)
            r.recurse(t, c.ITEM, second, second_letters)


@helper
def _contents(t: Tables, kind: int, letters: int, version: int) -> None:
    """Those of a container, after a header with that version."""
    r.recurse(t, c.BY_MEMBER if version & _BY_MEMBER else c.ITEM, kind, letters)


@helper
def _by_member(t: Tables, kind: int, letters: int) -> None:
    """A container that holds all its items' first members, then all the second ones, and so on: a dict of columns."""
    version = r.number(t, 2)
    checksum = r.number(t, 4) if version == 0 else -1
    size = r.count(t)
    if d.form_of(t, kind, letters)[0] != c.MAP:
        kind, letters = d.argument(t, kind, letters, 0)
    form = d.form_of(t, kind, letters)[0]
    is_pair = form in (c.MAP, c.PAIR)
    r.put_tuple(t, 4, r.TABLE, size)
    r.put_name(t, kind, 0 if is_pair else letters)
    r.put_mark(t, r.DICT)
    for which in range(2 if is_pair else 0):
        own, own_letters = d.argument(t, kind, letters, which)
        r.put_int(t, which)
        _column(t, own, own_letters, size)
    if size and not is_pair:
        r.recurse(t, c.COLUMNS, d.class_of(t, kind, letters, version, checksum), size)
    r.put_mark(t, r.END)


@helper
def _column(t: Tables, kind: int, letters: int, size: int) -> None:
    """Strings or containers share one header."""
    version = r.version_of(t) if size and d.form_of(t, kind, letters)[0] >= c.STRING else 0
    r.put_list(t, size)
    for _ in range(size):
        _contents(t, kind, letters, version)


@helper
def _columns(t: Tables, word: int, size: int) -> None:
    s, (first, stop) = t.state[0], _rows_of(t, word)
    for index in range(first, stop):
        row = t.rows[index]
        row.seen = s.at
        r.spend(t, size)
        if s.error:
            return
        if row.code == c.BASE and d.form_of(t, row.type, row.type_letters)[0] != c.T_OBJECT:
            base = d.class_of(t, row.type, row.type_letters, -1, -1)
            if base != c.T_NAMED:
                r.recurse(t, c.COLUMNS, base, size)
                continue
        r.put_name(t, row.name, row.letters)
        if row.code == c.CONTAINER:
            _column(t, row.type, row.type_letters, size)
        else:
            r.put_list(t, size)
            for record in range(size):
                _member(t, index, record)


@helper
def _list_rows(t: Tables, kind: int, letters: int) -> None:
    """Adds to an open dict what any version of a class has: None for a base, a member's type, or False if hidden."""
    s, form = t.state[0], d.form_of(t, kind, letters)[0]
    was_hidden, key = s.is_hidden, d.hash_of(t, kind, letters)
    s.is_hidden |= form == c.BOOKKEEPING
    r.spend(t, 1 + (letters >> 6))
    if form == c.T_ARRAY:
        r.put_name(t, c.ARRAY_NAME, c.ARRAY_LETTERS)
        r.put_name(t, kind, letters)
    word = -1 if c.NUMBER <= form <= c.SYMMETRIC else d.next_word(t, key, -1)
    while word >= 0 and not s.error:
        first, stop = _rows_of(t, word)
        for index in range(first, stop):
            row = t.rows[index]
            if row.code == c.BASE:
                r.put_name(t, row.type, row.type_letters)
                r.put_mark(t, r.NONE)
                r.recurse(t, c.LIST_ROWS, row.type, row.type_letters)
            elif row.use != c.DROPPED and row.code != c.REST:
                r.put_name(t, row.name, row.letters)
                if s.is_hidden:
                    r.put_mark(t, r.FALSE)
                else:
                    r.put_name(t, row.type, row.type_letters)
        word = d.next_word(t, key, word)
    s.is_hidden = was_hidden
