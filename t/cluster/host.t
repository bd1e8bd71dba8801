#!/usr/bin/env perl
use v5.26;
use warnings;
use FindBin;
use lib map { "$FindBin::Bin/../../$_" } qw(lib node/lib t/lib);

use Test::Cluster;
use Test::Cluster::Login qw(host_of try_sql_login);
use Test::Cluster::Util  qw(slurp spew);
use Test::More;

use MasterHA::Error qw(error_kind);

sub error_of {
    my ($code) = @_;
    return eval { $code->(); 'no error' } // error_kind($@) . ": $@";
}

# It asks no mysqld.
for my $combination ( usually( 'mariadb:position', { at_most => ['mariadb:position'] } ) ) {
    subtest 'sessions through a real sshd' => sub {
        my $cluster = Test::Cluster->new( %$combination, servers => 2, frugal => 0 );
        my $server  = $cluster->server('db2');
        my @hosts   = map { host_of( $cluster, $_ )->open } qw(db1 db2);
        my @hellos  = map { $_->call('hello') } @hosts;
        is $hellos[1]{uid}, $>, 'the node answers';
        is_deeply $hosts[1]->call('preload'), {}, 'and loads all its requests';
        is $hellos[0]{machine} ne $hellos[1]{machine}, !!$cluster->can_partition,
            'only separate hosts are separate machines';
        my $ip = $cluster->can_partition ? $server->ip : '127.0.0.1';
        like join( ' ',
            map { "$_->{address}/$_->{prefix}:$_->{interface}" } $hosts[1]->call('addresses')->{addresses}->@* ),
            qr{\b\Q$ip\E/[0-9]+:\w}, 'it lists its addresses';

        my $known = $cluster->dir . '/known_hosts';
        my $login = sub {
            my ($more) = @_;
            error_of(
                sub { host_of( $cluster, 'db2', ssh_options => "-o UserKnownHostsFile=$known $more" )->call('hello') }
            );
        };
        is $login->(''), 'no error', 'a new host key is accepted';
        like slurp($known), qr/ssh-ed25519/, 'and learnt';
        spew( $known, '* ' . slurp( $cluster->dir . '/ssh/user.pub' ) );
        like $login->(''), qr/\Aunreachable: .*Host key verification failed/, 'a changed one is refused';
        is $login->('-o StrictHostKeyChecking=no'), 'no error', 'unless ssh_options says otherwise';
        like error_of( sub { host_of( $cluster, 'db2', node_command => 'no_such_node' )->call('hello') } ),
            qr/\Aunreachable: .*no_such_node.*not found/, 'a missing node_command';

        $server->stop_sshd;
        ok wait_for( 'the session to end', sub { !$hosts[1]->is_open } ), 'a cut session is noticed';
        like error_of( sub { $hosts[1]->call('hello') } ), qr/\Aunreachable: .*Connection refused/,
            "with ssh's own words";
        $server->start_sshd;
        is $hosts[1]->call('hello')->{uid}, $>, 'and opened again';

        return if !$cluster->can_partition;
        my $host = host_of( $cluster, 'db2', ssh_options => '-o ServerAliveInterval=1 -o ServerAliveCountMax=1' );
        $host->call('hello');
        $cluster->silence('db2');
        like error_of( sub { $hosts[1]->call( hello => {}, timeout => 0.2 ) } ), qr/\Atimeout: /,
            'a silent host times out';
        like error_of( sub { host_of( $cluster, 'db2', ssh_connection_timeout => 0.2 )->call('hello') } ),
            qr/\Aunreachable: .*no login within/, 'as does a login to it';
        ok wait_for( 'the keep-alive', sub { !$host->is_open } ), 'and an idle session ends by itself';
    };
}

for my $combination (one_per_flavor) {
    subtest "knocking at $combination->{name}" => sub {
        my $cluster = Test::Cluster->new(
            %$combination,
            servers => 2,
            sources => { db2               => undef },
            options => { skip_name_resolve => undef, max_connect_errors => 3, max_connections => 10 }
        );
        my ( $server, $witness ) = ( $cluster->server('db1'), host_of( $cluster, 'db2' ) );
        my $knock = sub {
            my (%more) = @_;
            return $witness->call(
                knock => { host => $server->hostname, port => $server->port, timeout => 10, %more } );
        };

        my %answers;
        $answers{"$_->{answer}: $_->{detail}"}++ for map { $knock->() } 1 .. 30;
        like join( '|', %answers ), qr/\Aalive: greeting from [0-9][^|]*\|30\z/,
            'many knocks do not get the witness blocked';

        my @sessions;
        while ( my $session = @sessions < 30 && try_sql_login($server) ) { push @sessions, $session }
        ok @sessions < 30 && $knock->()->{answer} eq 'alive', 'too many connections is alive';
        @sessions = ();

        if ( $cluster->can_partition ) {
            my $drop = 'IO::Socket::INET->new( $ARGV[0] )->sysread( my $greeting, 999 ) for 1 .. 8';
            wait_for 'dropped handshakes to block the witness', sub {
                $cluster->server('db2')
                    ->run( $^X, '-MIO::Socket::INET', '-e', $drop, $server->ip . ':' . $server->port );
                return $knock->()->{detail} =~ /\Aerror 1129/;
            };
            is $knock->()->{answer}, 'alive', 'a plain connection would have been blocked, and that is alive too';
        }

        # By address, because the look-up of a name would have only the same short time.
        $server->freeze;
        is_deeply [ $knock->( host => $server->ip, timeout => 0.2 )->@{qw(answer refused connected)} ],
            [ 'dead', 0, 1 ], 'frozen is dead';
        $server->thaw->crash;
        is_deeply [ $knock->()->@{qw(answer refused connected)} ], [ 'dead', 1, 0 ], 'crashed is refused';
    };
}

done_testing;
