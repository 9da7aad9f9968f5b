"""Builds the parts of a gateway and gives each what it needs. No part is handed the whole."""

from collections.abc import Awaitable, Callable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING

from gateway.accounts.links import Links
from gateway.accounts.oauth import UpstreamOAuth
from gateway.accounts.registry import Accounts
from gateway.accounts.stored import AccountContext
from gateway.admin.state_sync import StateSync
from gateway.auth.authenticator import Authenticator
from gateway.calls import builtin_tools
from gateway.calls.accounts import AccountStep
from gateway.calls.approvals.execute import ApprovalExecutor
from gateway.calls.approvals.flow import ApprovalFlow
from gateway.calls.approvals.repository import ApprovalRepository
from gateway.calls.approvals.sweeper import ApprovalSweeper
from gateway.calls.approvals.webhook import WebhookNotifier
from gateway.calls.authorize import Authorizer
from gateway.calls.buffers import BufferBudgets
from gateway.calls.builtin_tools import BuiltinServices
from gateway.calls.client_sessions import ClientSessions
from gateway.calls.dispatch import Dispatcher
from gateway.calls.guardrails import Guardrails
from gateway.calls.input_required import SuspendedCalls
from gateway.calls.kept_results import KeptResults
from gateway.calls.label_registry import LabelRegistry
from gateway.calls.labels import LabelStep
from gateway.calls.limits import CallLimits
from gateway.calls.outcome import Outcome
from gateway.calls.pipeline import CallPipeline
from gateway.calls.prompts_resources import PromptsAndResources
from gateway.calls.recording import Recorder
from gateway.calls.request import Request
from gateway.calls.request_state import RequestStateCodec
from gateway.calls.result_budget import ResultBudget, ResultTurns
from gateway.calls.result_reader import ResultReader
from gateway.calls.tasks.approvals import ApprovalTasks
from gateway.calls.tasks.methods import TaskMethods
from gateway.calls.tasks.repository import TaskRepository
from gateway.calls.tasks.runs import Runs
from gateway.catalog.labels import LabelTable
from gateway.cluster.bus import MessageBus
from gateway.cluster.limits import SharedLimits
from gateway.cluster.membership import Membership
from gateway.cluster.status import ProcessStatus
from gateway.code_mode.runners import Runners
from gateway.concurrency import SharedDeadline
from gateway.config.model import Limits
from gateway.fleet.fleet import Fleet
from gateway.fleet.pins import Pins
from gateway.fleet.restarts import Restarts
from gateway.fleet.timeline import Timeline
from gateway.mcp_server.forwarding import Forwarder
from gateway.mcp_server.methods import Methods
from gateway.mcp_server.replay import Replays
from gateway.mcp_server.server import McpServer
from gateway.mcp_server.session_tools import SessionToolRelay
from gateway.mcp_server.shared_sessions import SharedSessions
from gateway.mcp_server.subscriptions import Subscriptions
from gateway.mcp_server.tracing import TracedMethods
from gateway.observability.audit import AuditLog
from gateway.observability.audit_stream import AuditStream
from gateway.observability.exports import Exports
from gateway.observability.metrics import Metrics
from gateway.protocol.jsonrpc import Json
from gateway.reload.manager import AppliedConfig, ConfigManager
from gateway.search.service import SearchService
from gateway.sign_in.directory import Directory
from gateway.sign_in.service import SignInService
from gateway.store.db import Database
from gateway.store.encryption import Sealer

if TYPE_CHECKING:
    from gateway.admin.api import AdminApi
    from gateway.sign_in.server import AuthorizationServer


class Services:
    """The wired parts. Only `runtime.py` and the router in `web/app.py` see all of them."""

    def __init__(
        self,
        manager: ConfigManager,
        database: Database,
        sealer: Sealer,
        members: Membership,
        metrics: Metrics,
        url: str,
        environ: Mapping[str, str],
    ) -> None:
        def limits() -> Limits:
            return manager.config.limits

        self.config_manager, self.database, self.members = manager, database, members
        self.metrics, self._url = metrics, url
        self.status = status = ProcessStatus(members, limits)
        self.bus = bus = MessageBus(database, sealer, members)
        stream = AuditStream(database, members.process)
        self.exports = exports = Exports(stream, metrics, environ, members.process)
        exports.configure(manager.config)
        self.audit = audit = AuditLog(database, sealer, metrics, lambda: manager.config.audit, stream)
        self.authenticator = authenticator = Authenticator(database)
        self._shutdown = SharedDeadline()
        budgets = BufferBudgets(limits)

        # People.
        self._sign_in = sign_in = SignInService(Directory(authenticator.people, database, sealer, bus))

        # The upstreams.
        pins, shared_limits = Pins(database), SharedLimits(database, members)
        timeline = Timeline(database, members, bus)
        self.fleet = fleet = Fleet(
            timeline, pins, shared_limits if members.shared else None, builtin_tools.ALL
        )
        restarts = Restarts(database, fleet, pins, timeline)
        search = SearchService(fleet, authenticator, database, lambda: manager.config)

        # Accounts at the upstreams.
        upstream_oauth = UpstreamOAuth(fleet, database, sealer, lambda: manager.config, self.public_url)
        context = AccountContext(
            database, sealer, Links(sealer, self.public_url), upstream_oauth.token_endpoint
        )
        accounts = Accounts(context, fleet, sign_in, bus)
        if any(settings.credential for settings in manager.config.upstreams.values()):
            accounts.load()

        # The path of a call.
        self._labels = labels = LabelStep(LabelRegistry(database, members, limits))
        authorizer = Authorizer(fleet, authenticator, accounts, labels)
        self._guardrails = guardrails = Guardrails(fleet, authenticator, authorizer)
        self._approvals = approvals = ApprovalRepository(database, sealer, members.process)
        executor = ApprovalExecutor(approvals, authorizer)
        notifier = WebhookNotifier(
            lambda: manager.config.approvals, self.public_url, lambda: manager.config.proxy
        )
        flow = ApprovalFlow(
            approvals,
            executor,
            authenticator,
            notifier,
            lambda: manager.config.approvals,
            status.draining,
            lambda *call: approval_tasks.defer(*call),  # an approved task goes on through the pipeline
        )
        tasks = TaskRepository(database, sealer, members.process, limits)
        kept, turns = KeptResults(database, sealer, limits), ResultTurns()
        reader, runners = ResultReader(fleet, authenticator, kept, turns, labels), Runners(limits)

        async def run_code(request: Request, arguments: Json) -> Outcome:
            from gateway.code_mode.service import CodeMode

            # The pipeline runs code, whose calls go through the pipeline.
            outcome = await CodeMode(pipeline, runners, limits, self._shutdown).run(request, arguments)
            return await guardrails.redact_value_of_code(request, outcome)

        pipeline: CallPipeline = CallPipeline(
            fleet,
            BuiltinServices(search, flow, reader, run_code),
            authorizer,
            guardrails,
            AccountStep(accounts),
            flow,
            executor,
            CallLimits(fleet, limits, budgets.replies, self._shutdown),
            Dispatcher(RequestStateCodec(sealer), self._shutdown, labels, tasks),
            ResultBudget(fleet, kept, turns),
            labels,
            Recorder(fleet, audit),
        )
        self.task_runs = runs = Runs(tasks, pipeline.recorder)
        approval_tasks: ApprovalTasks = ApprovalTasks(
            pipeline, approvals, tasks, runs, authenticator, status.draining
        )
        task_methods = TaskMethods(pipeline, tasks, runs, approval_tasks, status)

        # The MCP server.
        sessions = ClientSessions(limits, fleet)
        shared_sessions = SharedSessions(sessions, database, sealer, members, bus)
        session_tools = SessionToolRelay(fleet, authenticator, sessions, database, members, bus)
        subscriptions, suspended = (
            Subscriptions(fleet, authenticator, accounts, labels, guardrails, session_tools),
            SuspendedCalls(members.process, labels),
        )
        resources = PromptsAndResources(fleet, authenticator, pipeline)
        methods = Methods(
            fleet, authenticator, pipeline, search, resources, subscriptions, suspended, task_methods
        )
        forwarder = Forwarder(
            methods,
            fleet,
            authenticator,
            shared_sessions,
            database,
            status,
            bus,
            audit,
            budgets,
            exports,
            session_tools,
        )
        untraced = forwarder.answer if members.shared else methods.answer
        answer = TracedMethods(exports, untraced, methods.names).answer
        replays = Replays(sessions, shared_sessions, bus, budgets.replies)
        self.mcp = mcp = McpServer(
            answer,
            sessions,
            shared_sessions,
            subscriptions,
            replays,
            limits,
            budgets,
            fleet,
            authenticator,
            status.draining,
        )

        # Administration.
        sync = StateSync(database, manager, authenticator, fleet, sessions, approvals, bus, restarts)

        def build_admin() -> "AdminApi":
            from gateway.admin import api

            return api.build(
                sync,
                members,
                metrics,
                audit,
                pins,
                timeline,
                sign_in.directory,
                accounts,
                upstream_oauth,
                labels.registry,
                answer,
                budgets,
                self.public_url,
            )

        self._build_admin = build_admin

        bus.handlers = {
            "request": forwarder.on_forwarded_request,
            "stream": mcp.on_forwarded_post,
            "resume": replays.on_forwarded_follow,
            "session": shared_sessions.on_update,
            "session_tools": session_tools.on_message,
            "catch_up": sync.on_broadcast,
            "people": sign_in.directory.on_change,
            "accounts": accounts.on_change,
            "metrics": lambda *message: self.admin.metrics.on_scrape(*message),
            "upstreams": lambda *message: self.admin.upstreams.on_report_request(*message),
            "evidence": timeline.on_evidence,
        }
        # These own nurseries that requests start tasks in, so they are running before the first request.
        self.task_owners = (suspended.run, subscriptions.run, runs.run)
        self.background_tasks: list[Callable[[], Awaitable[object]]] = [
            search.run,
            authenticator.jwt.run,
            sign_in.run,
            partial(accounts.run, lambda: manager.current.revision),
            notifier.run,
            pins.run,
            timeline.run,
            restarts.run,
            kept.run,
            tasks.run,
            guardrails.run,
            labels.registry.run,
            runners.run,
            bus.run,
            shared_sessions.run,
            replays.run,
            manager.watch,
            sync.run,
            ApprovalSweeper(approvals, executor, authenticator, sessions, fleet, status.draining).run,
            partial(shared_limits.run, limits),
        ]
        self._configure_access(manager.current)

    # These two are loaded on first use, since no call needs them.

    @cached_property
    def admin(self) -> "AdminApi":
        return self._build_admin()

    @cached_property
    def oauth(self) -> "AuthorizationServer":
        from gateway.sign_in import server

        manager = self.config_manager
        return server.build(self._sign_in, manager.sealer, lambda: manager.config, self.public_url)

    def public_url(self) -> str:
        return self.config_manager.config.public_url or self._url

    def apply(self, applied: AppliedConfig) -> None:
        """Switch to a new revision, with no await in the middle."""
        self._configure_access(applied)
        self.fleet.apply(applied.config, applied.rest)
        self.exports.configure(applied.config)
        self._approvals.wake()

    def _configure_access(self, applied: AppliedConfig) -> None:
        self.authenticator.configure(applied.config, applied.keys, applied.admin_digest)
        self._labels.table = LabelTable(applied.config.upstreams)
        self._guardrails.configure(applied.config)
        self._sign_in.configure(applied.config.sign_in, applied.config.proxy)

    def begin_draining(self) -> None:
        """Take no new approvals or forwarded requests, and give the calls in flight `drain_secs` to end."""
        self.status.draining.set()
        self._approvals.wake()
        self._shutdown.expire_after(self.config_manager.config.limits.drain_secs)
