"""Shows each `setting(default, rule, meaning)` of a config as a parameter with that default and meaning."""

import ast

import griffe


class SettingsFields(griffe.Extension):
    def on_attribute_instance(self, *, node, attr, **_):
        call = getattr(node, "value", None)
        if isinstance(call, ast.Call) and ast.unparse(call.func) == "setting":
            default, _, meaning = call.args[:3]
            attr.value = ast.unparse(default)
            attr.extra["settings"]["meaning"] = meaning.value if isinstance(meaning, ast.Constant) else ""

    def on_class(self, *, cls, **_):
        fields = {
            name: member.extra["settings"]["meaning"]
            for owner in reversed([cls, *cls.mro()])
            for name, member in owner.members.items()
            if not member.is_alias and "settings" in member.extra
        }
        if fields and cls.docstring:
            cls.docstring.value += "\n\nArgs:" + "".join(f"\n    {name}: {text}" for name, text in fields.items())
