use utoipa_axum::router::OpenApiRouter;

use super::Api;

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
}
