"""Every setting. A field's name in upper case is its environment variable."""

import json
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, SecretStr
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from ratchet.config.fields import AnyCase, Count, CountOrZero, Days, Port, Seconds, TimeZone, Url, Usd
from ratchet.config.purposes import Purpose

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel holds the shipped folders inside the package; a checkout holds them beside it.
SHIPPED = _PACKAGE / "_data" if (_PACKAGE / "_data").is_dir() else _PACKAGE.parent


def _json_object(value: Any) -> Any:
    try:
        parsed = json.loads(value, parse_float=Decimal) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        parsed = None
    if not isinstance(parsed, dict):
        raise ValueError('it should be a JSON object, such as {"agent": 5, "adjudicate": 3}')
    return parsed


Switch = Annotated[Literal["on", "off"], AnyCase]
PurposeCaps = Annotated[dict[Annotated[Purpose, AnyCase], Usd], BeforeValidator(_json_object)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(frozen=True, extra="ignore", hide_input_in_errors=True)

    # Upstream and models
    ratchet_config: Path | None = None
    ratchet_upstream: Annotated[Literal["live", "sim"], AnyCase] = "sim"
    nebius_token_factory_key: SecretStr | None = None
    nebius_tf_base_url: Url = "https://api.tokenfactory.nebius.com/v1/"
    ratchet_model_nano: str | None = None
    ratchet_model_super: str | None = None
    ratchet_model_ultra: str | None = None
    ratchet_model_embed: str | None = None
    ratchet_agent_tier: Annotated[Literal["nano", "super", "ultra"], AnyCase] = "super"
    ratchet_agent_thinking: Annotated[Literal["off", "on", "default"], AnyCase] = "off"
    ratchet_sim_noise: Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)] = 0.0
    ratchet_sim_seed: int = 0

    # Addresses
    ratchet_proxy_host: str = "127.0.0.1"
    ratchet_proxy_port: Port = 8081
    ratchet_proxy_url: Url = "http://127.0.0.1:8081/v1"
    ratchet_dashboard_host: str = "127.0.0.1"
    ratchet_dashboard_port: Port = 8080
    ratchet_mock_tools_port: Port = 8082
    ratchet_mock_tools_url: Url = "http://127.0.0.1:8082"

    # Budget
    ratchet_daily_usd_cap: Usd = Decimal("10.0")
    ratchet_bench_usd_cap: Usd = Decimal("12.0")
    ratchet_purpose_usd_caps: PurposeCaps = Field(default_factory=dict)
    ratchet_budget_tz: TimeZone = "UTC"
    ratchet_default_max_output_tokens: Annotated[int, Field(ge=1, le=10**7)] = 16384
    ratchet_reservation_wait_s: Seconds = 30

    # Storage and skills
    ratchet_skills_repo: Path = Path("var/skills")
    ratchet_data_dir: Path = Path("var/data")
    ratchet_pii_key_file: Path | None = None
    ratchet_capture: Switch = "on"
    ratchet_retention_days: Days = 0

    # Replay
    ratchet_job_runner: Annotated[Literal["local", "nebius", "dask"], AnyCase] = "local"
    ratchet_local_runner_mode: Annotated[Literal["process", "docker"], AnyCase] = "process"
    ratchet_sandbox: Annotated[Literal["process", "docker", "bwrap", "openshell"], AnyCase] = "process"
    ratchet_harness: Annotated[Literal["minimal", "command", "hermes"], AnyCase] = "minimal"
    ratchet_openshell_bind: str = "127.0.0.1"
    ratchet_hermes_version: str | None = None
    ratchet_worker_image: str = "ratchet-worker:dev"
    ratchet_tf_proxy_upstream: Url | None = None
    ratchet_cassette_refresh: bool = False
    ratchet_batch_size: Count = 10
    ratchet_simulate_batch_size: Count = 4
    ratchet_max_traces_per_edit: Count = 40
    ratchet_replay_timeout_s: Count = 600
    ratchet_replay_retry_once: bool = True

    # Dask
    ratchet_dask_scheduler: str | None = None
    ratchet_dask_tls_ca: Path | None = None
    ratchet_dask_tls_cert: Path | None = None
    ratchet_dask_tls_key: Path | None = None

    # Nebius Serverless Jobs
    nebius_api_key: SecretStr | None = None
    nebius_project_id: str | None = None
    nebius_region: str = "eu-north1"
    nebius_jobs_api_url: str | None = None
    nebius_s3_endpoint: Url | None = None
    nebius_s3_bucket: str | None = None
    nebius_s3_access_key_id: SecretStr | None = None
    nebius_s3_secret_access_key: SecretStr | None = None
    nebius_job_preset: str | None = None
    nebius_s3_bucket_id: str | None = None
    nebius_job_subnet_id: str | None = None
    nebius_job_disk_gib: Count | None = None
    nebius_job_container_command: str | None = None
    ratchet_jobs_max_concurrent: Count = 2
    ratchet_jobs_submit_wait_s: Seconds = 900.0
    ratchet_jobs_provision_s: Seconds = 900.0

    # Tavily
    tavily_api_key: SecretStr | None = None
    ratchet_tavily_url: Url = "https://api.tavily.com"
    ratchet_tavily_mode: Annotated[Literal["live", "fixtures"], AnyCase] = "fixtures"
    ratchet_tavily_daily_searches: CountOrZero = 300
    ratchet_tavily_fixtures_dir: Path = SHIPPED / "scenarios" / "_tavily"

    # Judges
    ratchet_judges: Switch = "on"
    ratchet_feature_drift: bool = True
    ratchet_feature_control_replays: bool = True
    ratchet_feature_responses_api: bool = True
    ratchet_thinking_style: Annotated[
        Literal["chat_template_kwargs", "reasoning_effort", "none"], AnyCase
    ] = "chat_template_kwargs"
    ratchet_ultra_reasoning_budget: CountOrZero = 4000
    ratchet_structured_mode: Annotated[Literal["auto", "json_schema", "json_object", "prompt"], AnyCase] = (
        "auto"
    )
    ratchet_selection_embedder: Annotated[Literal["local", "tokenfactory"], AnyCase] = "local"
    ratchet_neighborhood_threshold: Annotated[float, Field(ge=-1, le=1)] | None = None
    ratchet_cache_ttl_days: Days = 7

    # Dashboard and public host
    ratchet_public_url: Url = "http://127.0.0.1:8080"
    ratchet_public_mode: bool = False
    ratchet_operator_token: SecretStr | None = None
    ratchet_simulate_enabled: bool = False
    ratchet_simulate_mode: Annotated[Literal["live", "replayed"], AnyCase] = "live"
    ratchet_simulate_max_sessions: Count = 5
    ratchet_simulate_reset_s: Count = 600
    ratchet_simulate_max_queue: CountOrZero = 20
    ratchet_sse_max_per_client: Count = 3
    ratchet_sse_max_streams: Count = 100
    ratchet_api_max_body_bytes: Count = 65536
    ratchet_action_token_secret: SecretStr = SecretStr("dev-only-change-me")
    ratchet_scenarios_dir: Path = SHIPPED / "scenarios"
    ratchet_dashboard_dist: Path = SHIPPED / "dashboard"
    ratchet_repo_url: str = ""
    ratchet_video_url: str = ""
    ratchet_bench_report_url: str | None = None
    ratchet_forwarded_allow_ips: str = "127.0.0.1"

    # Notifications and operations
    ratchet_notify_webhook: SecretStr | None = None
    ratchet_notify_secret: SecretStr | None = None
    ratchet_debug: bool = False
    ratchet_log_level: Annotated[
        Literal["DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"], BeforeValidator(str.upper)
    ] = "INFO"
    ratchet_max_edits_in_flight: Count = 2

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        # The loader merges the environment and .env itself, to remember where each value came from.
        return (init_settings,)
