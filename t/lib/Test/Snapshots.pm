package Test::Snapshots;
use v5.26;
use warnings;
use experimental 'signatures';

# What servers would say, without servers: the input of the pure decisions.
# Server N is dbN at 10.0.0.N:3306, in section [serverN], with server_id N and the UUID uuid(N).

use Carp qw(croak);
use Exporter 'import';
use MasterHA::Config::Server;
use MasterHA::Decision::Replica;
use MasterHA::Decision::Topology;
use MasterHA::Server::Channel;
use MasterHA::Server::Dialect;
use MasterHA::Server::Snapshot;

our @EXPORT_OK = qw(at uuid server_config channel snapshot master dead replica topology MYSQL MARIADB);

use constant { MYSQL => '8.0.33', MARIADB => '10.11.6-MariaDB-log' };

sub uuid ($number) {
    return sprintf '00000000-0000-0000-0000-%012d', $number;
}

# at( 7, 120 ) is bin.000007:120.
sub at ( $file_number, $pos ) {
    return { file => sprintf( 'bin.%06d', $file_number ), pos => $pos };
}

sub server_config ( $number, %settings ) {
    my $config =
        MasterHA::Config::Server->new( section => "server$number", own => { hostname => "db$number", %settings } );
    my $ip = $settings{ip} // "10.0.0.$number";
    return $config->set_addresses( $ip, $ip );
}

# A healthy channel that has executed all that it has read. Options: source (a number), name, read, executed,
# gtid (true, or MariaDB's word), retrieved and executed_gtids (text), status (raw columns), extras, flavor, server_id.
sub channel (%options) {
    _only( \%options, qw(source name read executed gtid retrieved executed_gtids status extras flavor server_id) );
    my ( $flavor, $source ) = ( $options{flavor} // 'mysql', $options{source} // 1 );
    my $read     = $options{read}     // at( 1, 1000 );
    my $executed = $options{executed} // $read;
    my %status   = (
        Master_Host             => "db$source",
        Master_Port             => 3306,
        Master_User             => 'repl',
        Master_Server_Id        => $source,
        Master_Log_File         => $read->{file},
        Read_Master_Log_Pos     => $read->{pos},
        Relay_Master_Log_File   => $executed->{file},
        Exec_Master_Log_Pos     => $executed->{pos},
        Relay_Log_File          => 'relay.000002',
        Relay_Log_Pos           => 4,
        Relay_Log_Space         => 1000,
        Slave_IO_Running        => 'Yes',
        Slave_SQL_Running       => 'Yes',
        Slave_SQL_Running_State => 'Slave has read all relay log; waiting for more updates',
        Seconds_Behind_Master   => 0,
        ( map { $_ => 0 } qw(Last_IO_Errno Last_SQL_Errno SQL_Delay) ),
        ( map { $_ => q{} } qw(Last_IO_Error Last_SQL_Error) ),
        _flavored_columns( $flavor, $source, %options ),
        %{ $options{status} // {} },
    );
    return MasterHA::Server::Channel->new(
        status    => \%status,
        flavor    => $flavor,
        server_id => $options{server_id} // 2,
        extras    => $options{extras}    // {},
    );
}

# A live, read-only server with a binlog. Options: version, config (settings), variables, binlog_status,
# gtids (all that it has executed; turns GTIDs on), channels (a list of channel options; by default one, to db1).
sub snapshot ( $number, %options ) {
    _only( \%options, qw(version config variables binlog_status gtids channels) );
    my $dialect = MasterHA::Server::Dialect->new( version => $options{version} // MYSQL );
    my $gtids   = $options{gtids};
    my %channel =
        ( flavor => $dialect->flavor, server_id => $number, gtid => defined $gtids, executed_gtids => $gtids );
    return MasterHA::Server::Snapshot->new(
        config        => server_config( $number, %{ $options{config} // {} } ),
        dialect       => $dialect,
        variables     => { _variables( $number, $dialect->flavor, $gtids ), %{ $options{variables} // {} } },
        binlog_status => { File => 'bin.000001', Position => 1000, %{ $options{binlog_status} // {} } },
        channels      => [ map { channel( %channel, %$_ ) } @{ $options{channels} // [ {} ] } ],
    );
}

# A snapshot that is writable and follows nobody.
sub master ( $number, %options ) {
    return snapshot(
        $number,
        channels => [],
        %options, variables => { read_only => 'OFF', %{ $options{variables} // {} } }
    );
}

# Options: config, state ('refusing'), error.
sub dead ( $number, %options ) {
    return MasterHA::Server::Snapshot->new(
        state => 'dead',
        error => 'cannot connect',
        %options,
        config => server_config( $number, %{ $options{config} // {} } ),
    );
}

# A Decision::Replica. Takes the options of snapshot and, for its own channel, those of channel; `channels` are others.
sub replica ( $number, %options ) {
    my %own = map { $_ => delete $options{$_} }
        grep { exists $options{$_} } qw(source name read executed gtid retrieved status extras);
    my $snapshot = snapshot( $number, %options, channels => [ \%own, @{ $options{channels} // [] } ] );
    return MasterHA::Decision::Replica->new( snapshot => $snapshot, channel => $snapshot->channels->[0] );
}

# Takes snapshots or replicas, in config order; a last hash holds further attributes.
sub topology (@servers) {
    my $more = ref $servers[-1] eq 'HASH' ? pop @servers : {};
    return MasterHA::Decision::Topology->new(
        snapshots => [ map { $_->can('snapshot') ? $_->snapshot : $_ } @servers ],
        %$more
    );
}

sub _flavored_columns ( $flavor, $source, %options ) {
    my ( $name, $gtid, $executed ) = map { $_ // q{} } @options{qw(name gtid executed_gtids)};
    return (
        Connection_name => $name,
        Using_Gtid      => !$gtid ? 'No' : $gtid eq '1' ? 'Slave_Pos' : $gtid,
        Gtid_IO_Pos     => $options{retrieved} // $executed,
        Gtid_Slave_Pos  => $executed,
    ) if $flavor eq 'mariadb';
    return (
        Channel_Name       => $name,
        Master_UUID        => uuid($source),
        Auto_Position      => $gtid ? 1 : 0,
        Retrieved_Gtid_Set => $options{retrieved} // q{},
        Executed_Gtid_Set  => $executed,
    );
}

sub _variables ( $number, $flavor, $gtids ) {
    my %common = (
        server_id          => $number,
        port               => 3306,
        datadir            => '/var/lib/mysql/',
        log_bin_basename   => '/var/lib/mysql/bin',
        relay_log_basename => '/var/lib/mysql/relay',
        sync_binlog        => 1,
        ( map { $_ => 'ON' } qw(read_only log_bin log_slave_updates) ),
        ( map { $_ => 'OFF' } qw(relay_log_purge event_scheduler) ),
    );
    return %common, map { $_ => $gtids // q{} } qw(gtid_slave_pos gtid_current_pos gtid_binlog_pos gtid_binlog_state)
        if $flavor eq 'mariadb';
    return %common,
        server_uuid   => uuid($number),
        gtid_mode     => defined $gtids ? 'ON' : 'OFF',
        gtid_executed => $gtids // q{},
        gtid_purged   => q{};
}

sub _only ( $options, @names ) {
    my %is_known = map { $_ => 1 } @names;
    $is_known{$_} or croak "unknown option $_" for sort keys %$options;
    return;
}

1;
