package MasterHA::Server::Survey;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util            qw(any max);
use MasterHA::Error       qw(attempt error_cause error_kind);
use MasterHA::Node::Clock qw(now seconds_left);
use MasterHA::Server::Channel;
use MasterHA::Server::Dialect;
use MasterHA::Server::Driver;
use MasterHA::Server::Filters qw(filter_variables);
use MasterHA::Server::Quote   qw(quote_text);
use MasterHA::Server::Snapshot;
use MasterHA::Server::Wait qw(together wait_for_answer);
use MasterHA::Trips        qw(from_trip trips_so_far);

our @EXPORT_OK =
    qw(take_snapshots take_snapshots_after run_on_all channels_from correct_gtid_slave_pos glance_at glance_with_binlog variables_of);

# Statements that go to many servers at once, so that ten cost no more time than one.

use constant { SURVEY_SECONDS => 5, GLANCE_SECONDS => 1 };

my $SHOW_VARIABLES = q{SHOW GLOBAL VARIABLES WHERE Variable_name LIKE 'rpl\_semi\_sync%' OR Variable_name IN (} . join(
    ',',
    map     { quote_text($_) }
        map { ( $_, /slave/ ? s/slave/replica/r : () ) }
        filter_variables(),
    qw(
        server_id server_uuid read_only super_read_only log_bin log_slave_updates sync_binlog gtid_mode
        datadir pid_file port log_bin_basename relay_log_basename relay_log_purge event_scheduler
        slave_parallel_workers slave_parallel_threads slave_checkpoint_period slave_compressed_protocol
        offline_mode relay_log_recovery innodb_flush_log_at_trx_commit max_connections gtid_strict_mode gtid_domain_id
        binlog_error_action transaction_read_only tx_read_only skip_slave_start
    )
) . ')';

sub take_snapshots (@servers) {
    return take_snapshots_after( sub ($) { return }, @servers );
}

# $opening may give, for a server, a statement to go first in the same round trip, and a function for its rows.
sub take_snapshots_after ( $opening, @servers ) {
    my @closed = grep { !$_->is_connected } @servers;
    MasterHA::Server::Driver->knock_ahead( $closed[0]->CONNECT_SECONDS, map { $_->config } @closed ) if @closed;
    my %errors;
    for my $server (@servers) {
        eval { $server->connect; 1 } or $errors{ $server->id } = $@;
    }
    my @reached = grep { $_->is_connected } @servers;
    my %sessions;
    my %first   = map { $_->id => [ _ahead( $_, [ $opening->($_) ], \%sessions ) ] } @reached;
    my $answers = run_on_all(
        SURVEY_SECONDS,
        map {
            [ $_, together( ( map { $_->[0] } @{ $first{ $_->id } } ), _questions( $_->dialect ) ) ]
        } @reached
    );
    for my $server (@reached) {
        for my $take ( map { $_->[1] } @{ $first{ $server->id } } ) {
            my $rows = shift @{ $answers->{ $server->id }{results} };
            $take->($rows) if $rows && $server->is_connected;
        }
    }
    _add_binlog_status( $answers, \%sessions, grep { $_->is_connected && $answers->{ $_->id }{results}[3] } @servers );
    return map { _snapshot( $_, $answers->{ $_->id } // { error => $errors{ $_->id } } ) } @servers;
}

# Pairs of a statement and a function for its rows. Whoever has an opening is in a hurry, so a short list of sessions is
# fetched in case it is needed.
sub _ahead ( $server, $opening, $sessions ) {
    return          if !@$opening;
    return $opening if !$server->has_few_sessions;
    return $opening,
        [ $server->sessions->SHOW_ALL, sub ($rows) { $sessions->{ $server->id } = { results => [$rows] } } ];
}

# Each job is [server, statements...], where [statements...] in place of one is a batch, which takes one round trip.
# A job ends at its first error. Returns, by server id, { results => [rows of each statement so far], error }.
sub run_on_all ( $seconds, @jobs ) {
    my ( $deadline, $trips ) = ( now() + $seconds, trips_so_far() );
    my @runs    = map  { +{ server => $_->[0], left => [ @$_[ 1 .. $#$_ ] ], answer => { results => [] } } } @jobs;
    my @running = grep { _start_next( $_, $deadline, $trips ) } @runs;
    while (@running) {
        my $latest = max map { $_->{deadline} } @running;
        if ( !wait_for_answer( $latest, map { $_->{server}->connection->fd } @running ) ) {
            $_->{deadline} = $deadline = now() for @running;
        }
        @running = grep { _advance( $_, \$deadline ) } @running;
    }
    return { map { $_->{server}->id => $_->{answer} } @runs };
}

# A batch that hangs halfway keeps us from the other servers. What they are asked after that gets the time back.
sub _advance ( $run, $deadline ) {
    my ( $connection, $began ) = ( $run->{server}->connection, now() );
    my $seconds = seconds_left( $run->{deadline} );
    return 1 if !$connection->is_readable && $seconds;
    my $is_done = eval { $connection->collect( $run->{answer}{results}, $seconds ); 1 } || _give_up( $run, $@ );
    $$deadline += now() - $began;
    return $is_done && _start_next( $run, $$deadline, $run->{trips} + 1 );
}

sub _start_next ( $run, $deadline, $trips ) {
    my $next = shift @{ $run->{left} } // return 0;
    @$run{qw(deadline trips)} = ( $deadline, $trips );
    my $start = sub () {
        my $connection = $run->{server}->connection;
        my ( $packet, @later ) = $connection->packets( ref $next ? @$next : $next );
        unshift @{ $run->{left} }, @later;
        return $connection->start(@$packet);
    };
    return eval { from_trip( $trips, $start ); 1 } || _give_up( $run, $@ );
}

sub _give_up ( $run, $error ) {
    $run->{answer}{error} = $error;
    return 0;
}

sub _questions ($dialect) {
    return $SHOW_VARIABLES, $dialect->show_channels, $dialect->select_gtids,
        q{SHOW GLOBAL STATUS WHERE Variable_name IN ('Uptime', 'Threads_connected', 'Com_xa_start', 'Rpl_semi_sync_slave_status', 'Rpl_semi_sync_replica_status')},
        $dialect->select_channel_settings // ();
}

# A replica whose binlog has no room must not pass for dead: it still tells what it holds. Its binlog status stays empty.
sub _add_binlog_status ( $answers, $known, @servers ) {
    my @behind   = grep { _has_backlog( $answers->{ $_->id }{results}[1] ) } @servers;
    my @jobs     = map  { [ $_, $_->sessions->SHOW_ALL ] } grep { !$known->{ $_->id } } @behind;
    my $sessions = { %$known, %{ run_on_all( SURVEY_SECONDS, @jobs ) } };
    for my $server (@behind) {
        my ( $answer, $listed ) = map { $_->{ $server->id } } $answers, $sessions;
        my $error = $listed->{error} // attempt {
            $answer->{binlog} = $server->binlog_status_aside // []
                if $server->sessions->is_applying( $listed->{results}[0] );
        };
        $answer->{error} = $error if $error && !$server->is_connected;
    }
    my @unasked = grep { $_->is_connected && !$answers->{ $_->id }{binlog} } @servers;
    my $late    = run_on_all( SURVEY_SECONDS, map { [ $_, $_->dialect->show_binlog_status ] } @unasked );
    for my $id ( keys %$late ) {
        $answers->{$id}{binlog} = $late->{$id}{results}[0];
        $answers->{$id}{error}  = $late->{$id}{error} if $late->{$id}{error};
    }
    return;
}

sub _has_backlog ($channels) {
    return any {
        ( $_->{Exec_Master_Log_Pos}     // $_->{Exec_Source_Log_Pos} ) !=
            ( $_->{Read_Master_Log_Pos} // $_->{Read_Source_Log_Pos} )
    } @$channels;
}

sub _snapshot ( $server, $answer ) {
    my ( $variables, $channels, $gtids, $status, $settings ) = @{ $answer->{results} // [] };

    # An account that was made for MHA may not read performance_schema. The health check says so.
    my $lacks_only_settings = $answer->{binlog} && $answer->{error} && error_kind( $answer->{error} ) eq 'sql';
    return _failed_snapshot( $server, $answer ) if $answer->{error} && !$lacks_only_settings;
    my %variables = ( variables_of( $server, $variables ), %{ $gtids->[0] } );
    $variables{ lc MasterHA::Server::Dialect->old_name( $_->{Variable_name} ) } = $_->{Value} for @$status;
    correct_gtid_slave_pos( $channels, $variables{gtid_slave_pos} );
    $server->note_sessions( $variables{threads_connected} );
    return MasterHA::Server::Snapshot->new(
        config        => $server->config,
        dialect       => $server->dialect,
        variables     => \%variables,
        binlog_status => $answer->{binlog}[0] // {},
        channels      => [ channels_from( $server, $channels, $settings // [] ) ],
    );
}

# The global variables of a snapshot alone, by their old names.
sub variables_of ( $server, $rows = [ $server->rows($SHOW_VARIABLES) ] ) {
    my %spelling = map { MasterHA::Server::Dialect->old_name( $_->{Variable_name} ) => $_->{Variable_name} } @$rows;
    my %value    = map { $_->{Variable_name}                                        => $_->{Value} } @$rows;
    $server->learn( server_id => $value{server_id}, spelling => \%spelling );
    return map { $_ => $value{ $spelling{$_} } } keys %spelling;
}

sub _failed_snapshot ( $server, $answer ) {
    my $error     = $answer->{error};
    my $is_silent = any { error_kind($error) eq $_ } qw(unreachable timeout);
    return MasterHA::Server::Snapshot->new(
        config       => $server->config,
        state        => $is_silent ? 'dead' : 'refusing',
        error        => error_cause($error),
        error_number => error_kind($error) eq 'sql' ? $error->number : undef,
        has_stalled  => error_kind($error) eq 'timeout' && !!@{ $answer->{results} // [] },
    );
}

# MariaDB's column of that name really shows gtid_current_pos, in which a local write hides what was replicated.
sub correct_gtid_slave_pos ( $rows, $variable ) {
    $_->{Gtid_Slave_Pos} = $variable for grep { exists $_->{Gtid_Slave_Pos} } @$rows;
    return;
}

sub channels_from ( $server, $rows, $settings = [] ) {
    my %extras = map { $_->{CHANNEL_NAME} => $_ } @$settings;
    my @channels;
    for my $row (@$rows) {
        my %status;
        @status{ MasterHA::Server::Dialect->old_names( keys %$row ) } = values %$row;
        push @channels,
            MasterHA::Server::Channel->new(
            status    => \%status,
            extras    => $extras{ $status{Channel_Name} // q{} } // {},
            flavor    => $server->dialect->flavor,
            server_id => $server->server_id,
            );
    }
    return @channels;
}

# Who is writable, and who follows whom: a survey that is short enough for a time when clients wait.
# Snapshots that hold only read_only and the channels, of the servers that answer.
sub glance_at (@servers) {
    return glance_with_binlog( undef, @servers );
}

# The same, and the binlog status of one of them. It counts as seen without that too.
sub glance_with_binlog ( $logging, @servers ) {
    my @reached = grep {
        my $server = $_;
        !attempt { $server->connect(GLANCE_SECONDS) }
    } @servers;
    my $questions = sub ($server) {
        return $server->dialect->show_read_only, $server->dialect->show_channels,
            $logging && $server == $logging ? $server->dialect->show_binlog_status : ();
    };
    my $answers = run_on_all( GLANCE_SECONDS, map { [ $_, together( $questions->($_) ) ] } @reached );
    return map { _glance( $_, @{ $answers->{ $_->id }{results} } ) } grep { $answers->{ $_->id }{results}[1] } @reached;
}

sub _glance ( $server, $variables, $channels, $binlog = [] ) {
    return MasterHA::Server::Snapshot->new(
        config        => $server->config,
        dialect       => $server->dialect,
        variables     => $variables->[0],
        binlog_status => $binlog->[0] // {},
        channels      => [ channels_from( $server, $channels ) ],
    );
}

1;
