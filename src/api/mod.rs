mod calls;
mod status;
