package Test::Http;
use v5.26;
use warnings;
use experimental 'signatures';

# Work dirs as a manager would leave them, and an HTTP server on loopback that shows them.

use Exporter 'import';
use HTTP::Tiny;
use IO::Socket::IP;
use JSON::PP qw(decode_json);
use MasterHA::Http::Process;
use MasterHA::Report::Log;
use MasterHA::Report::View;
use MasterHA::State;
use MasterHA::State::Journal;
use MasterHA::State::Refusals qw(save_refusal);
use MasterHA::State::Repairs  qw(save_repair);
use Test::Files               qw(scratch);

our @EXPORT_OK =
    qw(free_port start_http get get_json state_of server_row write_view outlook_fields move_facts write_move write_upkeep);

sub free_port () {
    return IO::Socket::IP->new( LocalHost => '127.0.0.1', Listen => 1 )->sockport;
}

sub start_http ( $apps, $listen = '127.0.0.1:' . free_port() ) {
    return MasterHA::Http::Process->new(
        listen   => $listen,
        clusters => [ map { +{ app => $_, workdir => scratch('work') } } @$apps ],
        log      => MasterHA::Report::Log->new( file => scratch('http.log') ),
    )->start;
}

# $server is an Http::Process or ADDRESS:PORT.
sub get ( $server, $path, %options ) {
    my $client = HTTP::Tiny->new( timeout => 20, map { $_ => undef } qw(proxy http_proxy https_proxy) );
    my $place  = ref $server ? $server->listen : $server;
    return $client->request( delete $options{method} // 'GET', "http://$place$path", \%options );
}

sub get_json ( $server, $path ) {
    return decode_json( get( $server, $path )->{content} );
}

sub state_of ($app) {
    return MasterHA::State->new( workdir => scratch('work'), app => $app );
}

# dbN, a healthy replica of db1 unless it is db1 or told otherwise. source is a number.
sub server_row ( $number, %fields ) {
    my $is_replica = ( $fields{role} //= $number == 1 ? 'master' : 'replica' ) eq 'replica';
    my $source     = delete $fields{source} // ( $is_replica ? 1 : undef );
    return {
        _identity($number),
        state       => 'alive',
        flavor      => 'mysql',
        version     => '8.4.2',
        position    => '3e11fa47:1-48213',
        semi_sync   => 'on',
        is_writable => $fields{role} eq 'master' ? 1 : 0,
        source      => $source && "192.0.2.$source:3306",
        $is_replica
        ? ( lag => 0, delay => 0, is_receiving => 1, is_applying => 1, source_address => "db$source:3306" )
        : (),
        %fields,
    };
}

# As if this process were the manager, and had just pinged. It stays fresh for an hour.
sub write_view ( $app, %fields ) {
    my $view = MasterHA::Report::View->new( state => state_of($app) );
    $view->update(
        status        => 'PING_OK',
        master        => '192.0.2.1:3306',
        checked_at    => time,
        ping_interval => 1,
        stale_after   => 3600,
        servers       => [ map { server_row($_) } 1 .. 3 ],
        %fields
    );
    $view->touch;
    return $view;
}

# db2 is next, and one protection is missing.
sub outlook_fields () {
    return (
        if_master_died => {
            new_master  => '192.0.2.2:3306',
            not_elected => [ { id => '192.0.2.3:3306', reason => 'it is not a candidate_master' } ]
        },
        protections => [
            map { +{ name => $_->[0], available => $_->[1], detail => $_->[2] } } (
                [ binlog_rescue      => 1, 'if only mysqld dies, its last commits are read from its binlog' ],
                [ sync_binlog        => 1, 'the binlog survives a reboot' ],
                [ lossless_semi_sync => 1, q{no acknowledged commit is lost with the master's host} ],
                [ fence              => 1, 'a crashed master restarts read-only, and the failover need not wait' ],
                [ cut_off_master     => 1, 'its lease runs out' ],
                [ witnesses          => 0, 'nobody but the manager judges whether the master is dead' ],
            )
        ]
    );
}

# A refused failover, a rebuild, a repair that failed and one that worked.
sub write_upkeep ($app) {
    my $state = state_of($app);
    my %refusal =
        ( old_master => { _identity(1) }, outcome => { exit_code => 1, is_refused => 1, error => 'db3 is down' } );
    save_refusal( $state, MasterHA::State::Journal->draft( $state, failover => %refusal )->data );
    my %servers = ( server => { _identity(3) }, donor => { _identity(2) } );
    write_move(
        $app,
        rebuild => %servers,
        method  => 'clone',
        bytes   => 2e9,
        saved   => ['/var/tmp/db3.binlog'],
        outcome => { exit_code => 0 }
    );
    save_repair(
        $state, _identity(2),
        kind  => 'rejoin',
        text  => 'Rejoining it.',
        error => 'it has errant transactions'
    );
    return save_repair(
        $state, _identity(3),
        kind => 'make_read_only',
        text => 'It was writable, and is read-only now.'
    );
}

# A clean failover from db2 to db1.
sub move_facts (%outcome) {
    my %ms = (
        prepare          => 21.5,
        stop_receiving   => 9,
        fence            => 48,
        rescue_tail      => 31,
        level_new_master => 96,
        open_for_writes  => 4.5
    );
    my @steps = qw(prepare stop_receiving fence rescue_tail level_new_master open_for_writes);
    return (
        old_master => { _identity(2) },
        reason     => 'its process is gone',
        commit     => {
            new_master => { _identity(1) },
            fence      => { is_fenced => delete $outcome{is_fenced} // 1 },
            loss => delete $outcome{loss} // { verdict => 'none lost', reason => 'its binlog was read to the end' },
        },
        outcome => { exit_code => 0, timeline => [ map { +{ step => $_, ms => $ms{$_} } } @steps ], %outcome },
    );
}

sub write_move ( $app, $operation, %facts ) {
    return MasterHA::State::Journal->draft( state_of($app), $operation, %facts )->close;
}

sub _identity ($number) {
    my $ip = "192.0.2.$number";
    return id => "$ip:3306", label => "db$number($ip:3306)", hostname => "db$number", ip => $ip, port => 3306;
}

1;
