package Test::Cluster::Product;
use v5.26;
use Moo::Role;
use experimental 'signatures';

# Configures and runs the real commands against the cluster.

use List::Util qw(first);
use Test::Cluster::Hook;
use Test::Cluster::Process;
use Test::Cluster::Util qw(checkout give_up slurp spew);

has commands => ( is => 'ro', init_arg => undef, default => sub { [] } );

sub workdir     ($self) { return $self->dir . '/manager' }
sub log_file    ($self) { return $self->{log_file} // $self->workdir . '/app.log' }
sub log         ($self) { return slurp( $self->log_file ) }
sub config_file ($self) { return $self->{config_file} // $self->write_config }

sub hook ( $self, $name = 'hook' ) {
    return $self->{hooks}{$name} //= Test::Cluster::Hook->new( dir => $self->dir . "/hooks/$name" );
}

sub write_config ( $self, %given ) {
    my ( $fence, $app, $shared ) = ( delete $given{fence}, delete $given{app} // 'app', delete $given{default} // {} );
    my $is_off  = ( $fence // '' ) eq 'off';
    my %default = ( $self->_default_section($app), $is_off ? ( fence => 'off' ) : (), %$shared );
    my $text    = _section( 'server default', %default );
    for my $server ( $self->servers ) {
        my $own       = exists $given{ $server->name } ? delete $given{ $server->name } // next : {};
        my %generated = _server_section( $server, $fence && !$is_off );
        delete @generated{ keys %$shared };
        $text .= _section( 'server' . $server->id, %generated, %$own );
    }
    $text .= _section( $_, $given{$_}->%* ) for sort keys %given;
    mkdir $self->workdir;
    $self->{log_file} = $default{manager_log};
    return $self->{config_file} = spew( $self->dir . "/$app.cnf", $text, '600' );
}

sub _default_section ( $self, $app ) {
    return (
        user            => 'mha',
        password        => $self->password('mha'),
        repl_user       => 'repl',
        repl_password   => $self->password('repl'),
        ssh_user        => $self->ssh->user,
        ssh_options     => $self->ssh->options,
        manager_workdir => $self->workdir,
        manager_log     => $self->workdir . "/$app.log",
        ping_interval   => 0.3,
    );
}

sub _server_section ( $server, $fence ) {
    return (
        hostname          => $server->hostname,
        port              => $server->port,
        ssh_port          => $server->ssh_port,
        master_binlog_dir => $server->datadir,
        remote_workdir    => $server->path('/var/tmp'),
        $fence ? ( fence_option_file => $server->fence_file ) : (),
    );
}

sub _section ( $name, %values ) {
    return join '', "[$name]\n", ( map { "$_=$values{$_}\n" } grep { defined $values{$_} } sort keys %values ), "\n";
}

sub program ( $self, $name ) {
    return $name if $name =~ m{/};
    my @dirs = $ENV{MASTERHA_TEST_BIN} || map { checkout() . "/$_" } qw(bin node/bin);
    return ( first { -f } map { "$_/$name" } @dirs ) // give_up("There is no $name in @dirs");
}

# The empty global file keeps out the machine's own, with whatever hooks it names.
sub global_config_file ($self) {
    my $file = $self->dir . '/global.cnf';
    return -e $file ? $file : spew( $file, "[server default]\n" );
}

sub spawn ( $self, $name, @arguments ) {
    my %options = ref $arguments[-1] eq 'HASH' ? ( pop @arguments )->%* : ();
    if ( delete $options{conf} // $name =~ /masterha_(?!secondary_check|node)\w+\z/ ) {
        unshift @arguments, '--conf=' . $self->config_file;
        unshift @arguments, '--global_conf=' . $self->global_config_file if $name !~ /conf_host/;
    }

    # Commands must find their modules without the paths that prove passes down.
    my $libraries = join ':', grep { index( $_, checkout() . '/' ) != 0 } split /:/, $ENV{PERL5LIB} // '';
    my $process   = Test::Cluster::Process->new(
        log_file => $self->log_file,
        %options,
        dir     => $self->dir,
        command => [ $self->program($name), @arguments ],
        env     => {
            PERL5LIB            => $libraries || undef,
            SSH_AUTH_SOCK       => undef,
            MASTERHA_FATAL_BUGS => 1,
            ( $options{env} // {} )->%*
        },
    );
    push $self->commands->@*, $process;
    return $process;
}

sub run ( $self, @command ) {
    my $process = $self->spawn(@command);
    $process->finish;
    return $process;
}

sub start_manager ( $self, @arguments ) {
    my $manager = $self->spawn( 'masterha_manager', @arguments );
    $manager->wait_for_log(qr/succeeded, waiting until MySQL doesn't respond/);
    return $manager;
}

# The first ping waits only one interval for the lease. The master is armed once its host has confirmed that.
sub start_and_arm ( $self, @arguments ) {
    my $manager = $self->start_manager(@arguments);
    $manager->wait_for_log(qr/while it is watched, \S+ makes it start read-only/);
    return $manager;
}

1;
