from tests import operator_table


def test_the_table_in_the_manual_is_the_one_that_the_code_gives():
    assert operator_table.PAGE.read_text() == operator_table.page(), operator_table.__doc__
