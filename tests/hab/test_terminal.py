from hab.terminal import printable


def test_control_characters_are_escaped():
    assert printable("a\x1b[2J\r\x9b\u202eb\n\t") == "a\\x1b[2J\\r\\x9b\\u202eb\n\t"
