package MasterHA::Server::Filters;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use MasterHA::Error qw(attempt);

our @EXPORT_OK = qw(global_filters);

# The filters that a new channel on that server would have, as Channel->filters gives them. Undef where they show
# only once there is a channel.
sub global_filters ($server) {
    my $dialect = $server->dialect;
    my $sql =
        $dialect->is_mariadb
        ? q{SHOW GLOBAL VARIABLES LIKE 'replicate\_%'}
        : $dialect->is_mysql_since( 8, 0 ) ? <<~'SQL' : return undef;
        SELECT filter_name AS Variable_name, filter_rule AS Value
        FROM performance_schema.replication_applier_global_filters
        SQL
    my @rows;
    return undef if attempt { @rows = $server->rows($sql) };
    my %rules = map { lc $_->{Variable_name} => $_->{Value} } @rows;
    my @names = map { ( "Replicate_${_}_DB", "Replicate_${_}_Table", "Replicate_Wild_${_}_Table" ) } qw(Do Ignore);
    return { map { $_ => join ',', sort split /,/, $rules{ lc() } } grep { length $rules{ lc() } } @names };
}

1;
