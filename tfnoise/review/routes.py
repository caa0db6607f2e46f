"""The web application. A request names a picture by its number on the page, and never by a path."""

import functools
import getpass
import hmac
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import flask
import numpy as np

from tfnoise.data.people.reviewed import OPEN, Change, Review
from tfnoise.probes.audit.previews import LARGE, Preview, Previews
from tfnoise.probes.audit.review import Shown, typical_of
from tfnoise.review.ranking import Ranker

HOST = "127.0.0.1"
_LARGEST_REQUEST, _LONGEST_NAME = 1 << 20, 80
_LEAST_REDUCED = 0.1  # of the pictures; with fewer, the stored ones are as good as the originals


def application(shown: Shown, review: Review, ranker: Ranker, matrix: np.ndarray | None, token: str) -> flask.Flask:
    previews, typical = Previews(shown.dataset), typical_of(shown.findings, shown.dataset)
    previews.list_originals()  # which takes seconds in a large folder, and no request should wait for that
    has_larger = bool(previews.is_reduced.mean() > _LEAST_REDUCED)
    page = shown.page(review.since(0)[1], matrix, typical, previews, hasLarger=has_larger, user=_user())
    html = page.html.encode()
    sizes: dict[str, Callable[[int], Preview | None]] = {
        "picture": previews.small,
        "large": functools.partial(previews.scaled, side=LARGE),
        "original": previews.original,
    }
    app = flask.Flask(__name__, static_folder=None)
    # A site that points its own name at this machine is refused by that name.
    app.config.update(TRUSTED_HOSTS=[HOST, "localhost"], MAX_CONTENT_LENGTH=_LARGEST_REQUEST)

    @app.before_request
    def require_token() -> None:
        if not hmac.compare_digest(flask.request.args.get("token", "").encode(), token.encode()):
            flask.abort(403, "Open the whole address that tfnoise review printed. It is new at each start.")

    @app.after_request
    def protect(response: flask.Response) -> flask.Response:
        response.headers["Content-Security-Policy"] = f"{page.policy}; frame-ancestors 'none'"
        response.headers["Cross-Origin-Resource-Policy"] = "same-origin"
        response.headers["Referrer-Policy"] = "no-referrer"
        response.headers["X-Content-Type-Options"] = "nosniff"
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    @app.errorhandler(OSError)
    def explain(error: OSError) -> tuple[dict[str, str], int]:
        return {"error": str(error)}, 507

    @app.get("/")
    def index() -> bytes:
        return html

    @app.get("/ranking")
    def ranking() -> flask.Response:
        return flask.Response(ranker.latest.content, mimetype="application/json")

    @app.get("/decisions")
    def decisions() -> dict[str, Any]:
        revision, decided = review.since(flask.request.args.get("since", 0, int))
        return {"revision": revision, "ranked": ranker.latest.revision, "decisions": shown.decisions(decided)}

    @app.post("/decisions")
    def decide() -> dict[str, Any]:
        refused = review.decide(*_request(flask.request.get_json(), shown))
        return decisions() | {"refused": shown.items[refused].tolist()}

    @app.get("/<any(picture, large, original):size>/<int:item>")
    def picture(size: str, item: int) -> flask.Response:
        if item >= len(shown.rows) or (preview := sizes[size](int(shown.rows[item]))) is None:
            flask.abort(404)
        headers = {"Cache-Control": "private, max-age=86400"}  # the token makes each start's addresses new
        return flask.Response(preview.content, mimetype=f"image/{preview.kind}", headers=headers)

    return app


def _request(body: Any, shown: Shown) -> tuple[list[Change], str]:
    """`{"by": NAME, "changes": [[item, label, the label that the page had], ...]}`."""
    changes, labels = [], range(OPEN, len(shown.dataset.classes))
    match body:
        case {"by": str(by), "changes": list(triples)}:
            for triple in triples:
                match triple:
                    case [int(item), int(label), int(seen)] if 0 <= item < len(shown.rows) and label in labels:
                        changes.append(Change(int(shown.rows[int(item)]), int(label), seen))
                    case _:
                        flask.abort(400)
            return changes, "".join(filter(str.isprintable, by)).strip()[:_LONGEST_NAME] or _user()
    flask.abort(400)


def _user() -> str:
    with suppress(KeyError, OSError):  # a container's user may have no name
        return getpass.getuser()
    return "unnamed"
