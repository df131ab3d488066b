"""The Language Server Protocol's side of `frontend.editor`, the linter and the formatter."""

from functools import lru_cache
from importlib.metadata import version
from pathlib import Path

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from stlc.errors import Diagnostic, Source, Span, StlcError
from stlc.frontend import editor
from stlc.frontend.analysis import Analysis, analyse
from stlc.frontend.formatter import format_source
from stlc.frontend.lint import lint

server = LanguageServer("stlc", version("stlc"), text_document_sync_kind=types.TextDocumentSyncKind.Full)


@lru_cache(maxsize=8)
def _analysed(text: str, folder: str | None) -> Analysis:
    return analyse(Source(text, folder=folder))


class Document:
    """An open file. The protocol counts columns in UTF-16 units, unless the editor asks otherwise."""

    def __init__(self, uri: str) -> None:
        document = server.workspace.get_text_document(uri)
        self.text = document.source.replace("\r\n", "\n").replace("\r", "\n")
        folder = str(Path(document.path).resolve().parent) if uri.startswith("file:") else None
        self.analysis = _analysed(self.text, folder)
        self._lines = self.text.split("\n")
        self._codec = document.position_codec

    def offset(self, position: types.Position) -> int:
        place = self._codec.position_from_client_units(self._lines, position)
        return sum(len(line) + 1 for line in self._lines[: place.line]) + place.character

    def range(self, span: Span) -> types.Range:
        def position(offset: int) -> types.Position:
            line, column = Source(self.text).position(offset)
            return types.Position(line - 1, self._codec.client_num_units(self._lines[line - 1][: column - 1]))

        return types.Range(position(span.start), position(span.end))

    def diagnostic(self, found: Diagnostic) -> types.Diagnostic:
        return types.Diagnostic(
            range=self.range(found.span),
            message="\n".join(filter(None, [found.message, found.help])),
            severity=types.DiagnosticSeverity[found.severity.title()],
            code=found.code,
            source="stlc",
        )


@server.feature(types.TEXT_DOCUMENT_DID_OPEN)
@server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
def publish(params: types.DidOpenTextDocumentParams | types.DidChangeTextDocumentParams) -> None:
    identifier = params.text_document
    _analysed.cache_clear()  # the files that a mission reads may have changed
    document = Document(identifier.uri)
    found = [document.diagnostic(diagnostic) for diagnostic in lint(document.analysis)]
    server.text_document_publish_diagnostics(
        types.PublishDiagnosticsParams(identifier.uri, found, identifier.version)
    )


@server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
def retract(params: types.DidCloseTextDocumentParams) -> None:
    server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(params.text_document.uri, []))


@server.feature(types.TEXT_DOCUMENT_HOVER)
def hover(params: types.HoverParams) -> types.Hover | None:
    document = Document(params.text_document.uri)
    found = editor.hover(document.analysis, document.offset(params.position))
    if found is None:
        return None
    return types.Hover(types.MarkupContent(types.MarkupKind.PlainText, found[1]), document.range(found[0]))


@server.feature(types.TEXT_DOCUMENT_DEFINITION)
def definition(params: types.DefinitionParams) -> types.Location | None:
    document = Document(params.text_document.uri)
    name = editor.name_at(document.analysis, document.offset(params.position))
    target = editor.declaration(document.analysis, name) if name else None
    return types.Location(params.text_document.uri, document.range(target.span)) if target else None


@server.feature(types.TEXT_DOCUMENT_COMPLETION)
def complete(params: types.CompletionParams) -> list[types.CompletionItem]:
    document = Document(params.text_document.uri)
    return [
        types.CompletionItem(
            found.word, kind=types.CompletionItemKind[found.kind.title()], detail=found.detail
        )
        for found in editor.completions(document.analysis, document.offset(params.position))
    ]


@server.feature(types.TEXT_DOCUMENT_FORMATTING)
def reformat(params: types.DocumentFormattingParams) -> list[types.TextEdit] | None:
    document = Document(params.text_document.uri)
    try:
        text = format_source(Source(document.text))
    except StlcError:  # the editor already shows the syntax errors
        return None
    return (
        [] if text == document.text else [types.TextEdit(document.range(Span(0, len(document.text))), text)]
    )
