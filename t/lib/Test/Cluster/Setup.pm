package Test::Cluster::Setup;
use v5.26;
use Moo::Role;
use experimental 'signatures';

# Builds the cluster that the constructor's arguments describe.

use List::Util qw(uniq);
use Test::Cluster::Build;
use Test::Cluster::Host;
use Test::Cluster::Ledger;
use Test::Cluster::Options;
use Test::Cluster::Process;
use Test::Cluster::Server;
use Test::Cluster::Util qw(give_up spew wait_for);

use constant SETTINGS => ( Test::Cluster::Options::NEUTRAL, qw(binlog_format log_slave_updates) );

sub set_up ( $self, $plan ) {
    my @names      = map      { "db$_" } 1 .. $plan->{servers} // 3;
    my %host_of    = map      { $_ => $plan->{hosts}{$_} // $_ } @names;
    my @host_names = uniq map { $host_of{$_} } @names;
    $self->network->publish_names( @host_names, qw(manager clients) );
    my $hosts = $self->{hosts} = {
        map { $_ => Test::Cluster::Host->new( name => $_, network => $self->network, ssh => $self->ssh ) } @host_names,
        'clients'
    };
    $self->{tls} = $self->_certificates( $hosts->@{@host_names} ) if $plan->{tls};

    my %instances;
    $self->{servers} =
        [ map { $self->_server( $_, $plan, $hosts->{ $host_of{$_} }, $instances{ $host_of{$_} }++ ) } @names ];
    my @copies = map { $_->install } $self->servers;
    $_->plug_in                            for values %$hosts;
    $_->check                              for @copies;
    $_->start( wait => 0 )                 for $self->servers;
    $_->host->install_clients( $_->build ) for reverse $self->servers;
    $hosts->{$_}->start_sshd               for @host_names;
    $_->wait_until_up->create_accounts     for $self->servers;

    $self->{ledger} = Test::Cluster::Ledger->new( servers => $self->{servers}, clients => $hosts->{clients} );
    $self->_replicate( { ( map { $_ => 'db1' } @names[ 1 .. $#names ] ), ( $plan->{sources} // {} )->%* } );
    return;
}

sub _server ( $self, $name, $plan, $host, $instance ) {
    my $build = Test::Cluster::Build->named( $plan->{builds}{$name} // $self->build );
    give_up( $build->name . ' is not installed: run t/setup' ) if !$build->is_installed;
    my %settings = map { $_ => $plan->{$_} } grep { defined $plan->{$_} } SETTINGS;
    %settings = ( Test::Cluster::Options::frugal($build), %settings ) if $self->is_frugal;
    return Test::Cluster::Server->new(
        name       => $name,
        host       => $host,
        usual_port => 3306 + $instance,
        build      => $build,
        gtid       => $self->gtid,
        channel    => $plan->{channel},
        tls        => $self->{tls},
        passwords  => $self->passwords,
        mysqld_env => $plan->{mysqld_env} // {},
        options    => { %settings, ( $plan->{options} // {} )->%*, ( $plan->{server_options}{$name} // {} )->%* },
    );
}

sub _replicate ( $self, $sources ) {
    my $master   = $self->server('db1');
    my @replicas = grep { $sources->{ $_->name } } $self->servers;
    $_->sql( 'SET GLOBAL read_only = ' . ( $_ == $master ? 0 : 1 ) ) for $self->servers;
    $_->change_source( $self->server( $sources->{ $_->name } ) ) for @replicas;

    $master->sql($_)
        for 'CREATE DATABASE app',
        'CREATE TABLE app.ledger (id BIGINT NOT NULL, part INT NOT NULL, parts INT NOT NULL, payload LONGBLOB) ENGINE=InnoDB',
        'CREATE TABLE app.marker (id INT NOT NULL) ENGINE=InnoDB';
    my $created =
        q{SELECT COUNT(*) FROM information_schema.tables WHERE table_schema = 'app' AND table_name = 'marker'};
    for my $replica (@replicas) {
        wait_for $replica->name . ' to replicate', sub { $replica->is_replicating && $replica->value($created) };
    }
    $master->enable_semi_sync_source if $master->options->{semi_sync};
    return;
}

# One authority, and one certificate that names every host.
sub _certificates ( $self, @hosts ) {
    my $dir   = $self->dir . '/tls';
    my $names = join ',', map { ( 'DNS:' . $_->name, 'IP:' . $_->ip ) } @hosts;
    spew( "$dir/extensions", "subjectAltName=$names\n" );
    my $script = <<~'END';
        openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=authority -keyout ca-key.pem -out ca.pem
        openssl req -newkey rsa:2048 -nodes -subj /CN=server -keyout key.pem -out request.pem
        openssl x509 -req -days 30 -set_serial 1 -CA ca.pem -CAkey ca-key.pem -extfile extensions -in request.pem -out cert.pem
        openssl rsa -traditional -in key.pem -out old.pem && mv old.pem key.pem  # the only format that MySQL 5.7.20 reads
        chmod 644 key.pem
        END
    Test::Cluster::Process->new( dir => $self->dir, cwd => $dir, command => [ 'sh', '-ec', $script ] )->check;
    return { map { $_ => "$dir/$_.pem" } qw(ca cert key) };
}

1;
