//! going_back
