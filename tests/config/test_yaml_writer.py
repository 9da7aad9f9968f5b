import random

import yaml

from gateway.config.yaml_reader import parse_yaml
from gateway.config.yaml_writer import dump_yaml

LOOKALIKES = ["1234e56", "0o7", "089", "1e3", "+.5", "0x1F", ".NaN", "no", "~", "", "<<", "12:30", "1_0"]
PIECES = [*LOOKALIKES, *"0189eEox.+-:#*&!?'\"\\[{ \t\n\r\0\x7f\x85\xa0\u2028\ufeffé😀", "---", "word " * 30]


def test_what_is_written_reads_back_equal():
    chance = random.Random(1)

    def text():
        return "".join(chance.choices(PIECES, k=chance.randint(1, 4)))

    for _ in range(300):
        items = [text(), None, True, chance.randint(-99, 99), 10.0 ** chance.randint(-30, 30), [], {}]
        value = {text(): items, text(): {text(): text()}, chance.choice(LOOKALIKES): LOOKALIKES}
        written = dump_yaml(value)
        assert parse_yaml(written, max_repeated=0) == (value, False)
        assert yaml.safe_load(written) == value
