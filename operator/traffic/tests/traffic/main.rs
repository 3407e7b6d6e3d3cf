mod day;
mod plot;
mod quarantine;
mod routing;
mod scaling;
