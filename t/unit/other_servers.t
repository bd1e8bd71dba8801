#!/usr/bin/perl
use v5.26;
use warnings;

use FindBin;
use lib "$FindBin::Bin/../../lib", "$FindBin::Bin/../../node/lib", "$FindBin::Bin/../lib";
use Test::More;

use MasterHA::Decision::Election;
use MasterHA::Decision::Health;
use MasterHA::Decision::Holdings;
use MasterHA::Node::Purge::Replica;
use MasterHA::Server;
use MasterHA::Server::Dialect;
use MasterHA::Server::Driver;
use MasterHA::Server::Survey qw(take_snapshots);
use Test::Snapshots          qw(master server_config topology);

# What we say to servers and client libraries that the cluster tests do not have.

my @said;

# An object whose methods return the given values, or call the given functions.
sub stub {
    my (%methods) = @_;
    return bless \%methods, 'Stub';
}

for my $name (qw(do quote selectall_arrayref selectrow_arrayref label id ip port user password ssl_mode)) {
    no strict 'refs';    ## no critic (ProhibitNoStrict)
    *{"Stub::$name"} = sub {
        my ( $self, @arguments ) = @_;
        return ref $self->{$name} eq 'CODE' ? $self->{$name}->(@arguments) : $self->{$name};
    };
}

sub dialect { my ($version) = @_; return MasterHA::Server::Dialect->new( version => $version ) }

subtest 'dialects' => sub {
    for (
        [ '5.7.44-48-log',      q{STOP SLAVE FOR CHANNEL ''},   'SHOW MASTER STATUS' ],
        [ '8.0.36-28',          q{STOP REPLICA FOR CHANNEL ''}, 'SHOW MASTER STATUS' ],
        [ '8.4.3-3',            q{STOP REPLICA FOR CHANNEL ''}, 'SHOW BINARY LOG STATUS' ],
        [ '12.0.2-MariaDB-log', 'STOP SLAVE',                   'SHOW MASTER STATUS' ],
        )
    {
        my ( $version, @expected ) = @$_;
        my $dialect = dialect($version);
        is_deeply [ $dialect->replica_statement( 'STOP', undef, undef ), $dialect->show_binlog_status ], \@expected,
            $version;
    }
};

subtest 'servers that are too old' => sub {
    ok dialect($_)->is_supported, "$_ is not" for qw(5.7.8 8.0.11 10.2.44-MariaDB 5.5.5-10.11.6-MariaDB);
    no warnings qw(once redefine);    ## no critic (ProhibitNoWarnings)
    local *MasterHA::Server::Connection::_log_in             = sub { {} };
    local *MasterHA::Server::Connection::_set_fd             = sub { };
    local *MasterHA::Server::Connection::_keep_from_children = sub { };
    local *MasterHA::Server::Connection::close               = sub { };
    for my $version (qw(5.5.62-log 5.6.51-91.0-log 5.7.7-rc 10.0.38-MariaDB 5.5.5-10.1.48-MariaDB)) {
        local *MasterHA::Server::Connection::rows = sub { +{ id => 1, version => $version } };
        my ($old) = take_snapshots( MasterHA::Server->new( config => server_config(2) ) );
        ok !$old->is_dead, "$version is not taken for dead";
        my $holdings = MasterHA::Decision::Holdings->new( replicas => [],        uses_gtid       => 0 );
        my $election = MasterHA::Decision::Election->new( holdings => $holdings, master_is_alive => 1 );
        my $health = MasterHA::Decision::Health->new( topology => topology( master(1), $old ), election => $election );
        like join( "\n", map { $_->text } $health->findings ),
            qr/it runs \Q$version\E, and MasterHA needs .*Upgrade it/, 'and the check refuses it by name';
    }
};

subtest 'purging on MySQL 5.7' => sub {
    my %variables = ( relay_log_basename => '/logs/relay', datadir => '/data' );
    my $dbh       = stub(
        do                 => sub { @said = @_; 1 },
        quote              => sub { "'$_[0]'" },
        selectrow_arrayref => sub { [ $variables{ $_[0] =~ s/.*[.]//r } ] },
        selectall_arrayref => [ { Channel_Name => 'a', Relay_Log_File => 'relay.000002', Slave_SQL_Running => 'Yes' } ],
    );
    my $replica = bless { dbh => $dbh, is_old => 1 }, 'MasterHA::Node::Purge::Replica';
    $replica->rotate( $replica->channels );
    is $said[0],                q{FLUSH LOCAL RELAY LOGS FOR CHANNEL 'a'}, 'the channel is named';
    is $replica->relay_log_dir, '/logs',                                   'relay_log_basename says where the logs are';
    $variables{relay_log_basename} = undef;
    is $replica->relay_log_dir, '/data', 'or else the data directory';
};

subtest 'a login without TLS' => sub {
    no warnings qw(once redefine);    ## no critic (ProhibitNoWarnings)
    local *DBI::connect = sub { return { %{ $_[4] }, is_lax => $ENV{MARIADB_TLS_DISABLE_PEER_VERIFICATION} } };
    delete local $ENV{MARIADB_TLS_DISABLE_PEER_VERIFICATION};
    my $login = sub {
        my ( $name, $mode ) = @_;
        my $config = stub( ip => '127.0.0.1', port => 1, user => 'u', password => 'p', ssl_mode => $mode );
        return MasterHA::Server::Driver->new( config => $config, name => $name )->connect(1);
    };
    ok $login->( mysql => 'disabled' )->{mysql_get_server_pubkey},         "DBD::mysql asks for the server's key";
    ok !( grep { /pubkey/ } keys %{ $login->( MariaDB => 'disabled' ) } ), 'DBD::MariaDB has no such option';
    ok $login->( MariaDB => 'disabled' )->{is_lax},  'Connector/C 3.4 is told not to insist on TLS';
    ok !$ENV{MARIADB_TLS_DISABLE_PEER_VERIFICATION}, 'for that login alone';
};

subtest "a driver that cannot fetch the server's key" => sub {
    no warnings qw(once redefine);    ## no critic (ProhibitNoWarnings)
    my ( $has_tls, @error ) = (1);
    local *DBI::err     = sub { $error[0] };
    local *DBI::errstr  = sub { $error[1] };
    local *DBI::connect = sub {
        my $is_tls = $_[4]{mysql_ssl};
        return 'over TLS' if $is_tls && $has_tls;
        @error = $is_tls ? ( 2026, 'SSL is required' ) : ( 2061, 'Authentication requires secure connection.' );
        return undef;
    };
    my $config =
        stub( ip => '127.0.0.1', port => 1, user => 'u', password => 'p', ssl_mode => 'disabled', label => 'db1' );
    my $driver = MasterHA::Server::Driver->new( config => $config, name => 'mysql' );
    is $driver->connect(1), 'over TLS', 'logs in over TLS';
    $has_tls = 0;
    like eval { $driver->connect(1) } // "$@", qr/needs TLS with this driver.*certificate/, 'or says what to do';
};

done_testing;
