"""The sandbox's Jinja gives what transformers' does, and refuses what that refuses."""

import pytest
from jinja2 import TemplateError
from transformers.utils.chat_template_utils import _compile_jinja_template as theirs

from inference.runner.prompts.templates.declarations import declare
from inference.runner.prompts.templates.message_style import MessageStyle
from inference.runner.sandbox import jinja
from tests.prompts.support import WEATHER, calling, result, user
from tests.toolcalls.replies import CONFORMANCE

HISTORY = [user("<é> & so?"), calling('{"city": "Oslo", "b": [1]}', reasoning="Hm."), result("3C")]
MESSAGES = list(map(MessageStyle().message, HISTORY))
VARIABLES = {"tools": declare([WEATHER]), "data": {"items": 1, "_own": 2, "b": {"z": "<é>", "a": None}}}
IDIOMS = [
    "{{ data.b | tojson }} {{ data | tojson(indent=1, sort_keys=true) }} {{ 'é' | tojson(true) }}",
    "{{ data.items() | list }} {{ data['items'] }} {{ data._own }} {{ data.none is defined }}",
    "{% for m in 'ab' %}\n  {% if loop.first %}{% continue %}{% endif %}\n{{ loop.previtem }}{% endfor %}",
    "{% set a = 1 %}{% generation %}{% set a = 2 %}{{ a }}{% endgeneration %}{{ a }}",
    "{% set n = namespace({'a': 1}, self=2) %}{% set n.a = n.a + n.self %}{{ n.a }} {{ n.b is defined }}",
    "{{ dict(a=1) }} {{ dict.fromkeys('ab', 1) }} {{ '{} {x}'.format(1, x=' a '.strip()) }}",
]
REFUSED = [
    "{{ raise_exception('No.') }}",
    "{{ data.none.deeper }}",
    "{{ data.pop('b') }}",
    "{{ messages.append(1) }}",
    "{{ data.__class__.__name__ }}",
    "{{ ''.__class__.__name__ }}",
    "{{ '{0.__class__.__name__}'.format(1) }}",
    "{% for m in messages %}{{ loop._iterator.x }}{% endfor %}",
    "{{ namespace(_private=1) }}",
    "{% set n = namespace() %}{% set n.__html__ = 1 %}",
    "{{ dict.update(data, a=1) }}",
]


def outcomes(source):
    def outcome(render):
        try:
            return render()
        except TemplateError as error:
            return type(error)

    return (
        outcome(lambda: jinja.render(source, VARIABLES, MESSAGES, True)),
        outcome(lambda: theirs(source).render(VARIABLES, messages=MESSAGES, add_generation_prompt=True)),
    )


def test_both_have_the_same_filters_tests_globals_and_tags():
    def names(environment):
        tags = {tag for extension in environment.extensions.values() for tag in extension.tags}
        return {*environment.filters, *environment.tests, *environment.globals, *tags, "strftime_now"}

    assert names(jinja.environment) == names(theirs("").environment)


def test_each_familys_template_renders_the_same():
    for path in (CONFORMANCE / "families").glob("*.jinja"):
        ours, expected = outcomes(path.read_text())
        assert ours == expected, path.name


@pytest.mark.parametrize("source", IDIOMS + REFUSED)
def test_an_idiom_has_the_same_outcome(source):
    ours, expected = outcomes(source)
    assert ours == expected
    assert isinstance(ours, str) == (source in IDIOMS)
