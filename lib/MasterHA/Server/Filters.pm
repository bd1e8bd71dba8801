package MasterHA::Server::Filters;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use MasterHA::Error qw(attempt);

our @EXPORT_OK = qw(filter_columns filter_variables filters_in global_filters);

# Every setting that makes a replica drop or redirect events, with its value when it does not.
# t/cluster/channel_options.t holds these against each server's own lists.

my %COLUMNS = (
    (
        map { ( "Replicate_$_" => q{} ) }
        map { ( "${_}_DB", "${_}_Table", "Wild_${_}_Table", "${_}_Domain_Ids" ) } qw(Do Ignore)
    ),
    Replicate_Rewrite_DB        => q{},
    Replicate_Ignore_Server_Ids => q{},
    Skip_Counter                => 0,
);
my %VARIABLES = (
    replicate_events_marked_for_skip => 'REPLICATE',
    slave_exec_mode                  => 'STRICT',
    slave_skip_errors                => 'OFF',
    sql_slave_skip_counter           => 0,
);
my %OFF = ( %COLUMNS, %VARIABLES );

sub filter_columns ()   { return keys %COLUMNS }
sub filter_variables () { return keys %VARIABLES }

# Of a channel's status or a server's variables: each filter that is set, as a sorted list.
sub filters_in ($values) {
    my @names = grep { length $values->{$_} && $values->{$_} ne $OFF{$_} } keys %OFF;
    return { map { $_ => join ',', sort split /,\s*/, _in_one_spelling( $_, $values->{$_} ) } @names };
}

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
    return filters_in( { map { $_ => $rules{ lc() } } filter_columns() } );
}

# MySQL writes a rewrite as (from,to).
sub _in_one_spelling ( $name, $value ) {
    return $name eq 'Replicate_Rewrite_DB' ? $value =~ s/[(](.*?),(.*?)[)]/$1->$2/gr : $value;
}

1;
