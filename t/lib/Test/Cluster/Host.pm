package Test::Cluster::Host;
use v5.26;
use Moo;
use experimental 'signatures';

# A machine of the cluster: namespaces of its own inside the sandbox, otherwise a directory and a loopback address.

use File::Basename qw(dirname);
use File::Path     qw(make_path);
use Test::Cluster::Process;
use Test::Cluster::ProcessTable qw(descendants is_alive program_of);
use Test::Cluster::Util         qw(give_up spew wait_for);

my @PRIVATE = qw(/etc/mysql /etc/ssh /run /var/lib /var/tmp);

has name     => ( is => 'ro', required => 1 );
has network  => ( is => 'ro', required => 1, handles => [qw(dir is_isolated)] );
has ssh      => ( is => 'ro', required => 1 );
has ssh_port => ( is => 'lazy' );

sub _build_ssh_port ($self) { return $self->network->port( $self->ip, 22 ) }

sub ip            ($self) { return $self->network->address( $self->name ) }
sub hostname      ($self) { return $self->is_isolated ? $self->name : $self->ip }
sub disk          ($self) { return $self->dir . '/hosts/' . $self->name }
sub sshd_pid_file ($self) { return $self->path('/run/sshd.pid') }

# Where this host keeps what a real one has at $usual.
sub path ( $self, $usual ) { return $self->is_isolated ? $usual : $self->disk . $usual }

# Where the test finds what this host calls $path.
sub local_path ( $self, $path ) {
    return $self->is_isolated && grep( { $path =~ m{\A\Q$_\E(?:/|\z)} } @PRIVATE ) ? $self->disk . $path : $path;
}

sub environment ($self) {
    return (
        PATH             => join( ':', $self->path('/var/lib/bin'), dirname($^X), qw(/usr/sbin /usr/bin /sbin /bin) ),
        HOME             => $self->path('/var/lib/home'),
        TEST_CLUSTER_DIR => $self->dir,
    );
}

sub BUILD ( $self, $ ) {
    make_path( map { $self->disk . $_ } @PRIVATE, qw(/run/sshd /var/lib/bin /var/lib/home) );
    chmod oct 1777, $self->disk . '/var/tmp';
    return if !$self->is_isolated;

    # The first line reads this shell's pid as the test sees it. The last mount hides the other hosts' disks.
    my $script = <<~"END";
        read pid rest < /proc/self/stat
        mount -t proc proc /proc
        for dir in @PRIVATE; do mount --no-mtab --bind "\$2\$dir" \$dir; done
        mount --no-mtab -t tmpfs tmpfs "\$2/.."
        hostname "\$1"
        echo \$pid
        exec perl -e '\$SIG{CHLD} = "IGNORE"; sleep while 1'
        END
    my @unshare = qw(unshare --net --mount --pid --uts --fork --kill-child);
    $self->{init} = $self->_process( {}, @unshare, 'sh', '-ec', $script, 'init', $self->name, $self->disk );
    return;
}

sub plug_in ($self) {
    return if !$self->is_isolated;
    $self->{init}->wait_for_log(qr/^\d+\n/m);
    $self->{init_pid} = 0 + $self->{init}->stdout;
    $self->network->plug_in( $self->name, $self->{init_pid} );
    return;
}

# The wrappers keep the clients away from the machine's option files.
sub install_clients ( $self, $build ) {
    my %programs = map { $_ => $build->program($_) } qw(mysql mysqlbinlog);
    @programs{qw(mariadb mariadb-binlog)} = @programs{qw(mysql mysqlbinlog)} if $build->is_mariadb;
    spew( $self->disk . "/var/lib/bin/$_", <<~"END", '755' ) for keys %programs;
        #!/bin/sh
        case \$1 in
            --no-defaults | --defaults-file=*) ;;
            --defaults-extra-file=*) file=\${1#*=}; shift; set -- "--defaults-file=\$file" "\$@" ;;
            *) set -- --no-defaults "\$@" ;;
        esac
        exec '$programs{$_}' "\$@"
        END
    symlink $build->program('my_print_defaults'), $self->disk . '/var/lib/bin/my_print_defaults';
    return;
}

sub spawn ( $self, @command ) {
    my %options = ref $command[-1] eq 'HASH' ? ( pop @command )->%* : ();
    $options{env} = { $self->environment, ( $options{env} // {} )->%* };
    return $self->_process( \%options, $self->_enter(qw(--net --mount --pid --uts)), @command );
}

sub run ( $self, @command ) {
    my $process = $self->spawn(@command);
    $process->finish;
    return $process;
}

# By the pid that this host knows it under.
sub kill_process ( $self, $pid ) {
    return $self->run( 'sh', '-c', 'kill -KILL "$1"', 'kill', $pid )->check;
}

# With this host's address, but the test's files and pids.
sub spawn_on_network ( $self, @command ) {
    my $options = ref $command[-1] eq 'HASH' ? pop @command : {};
    return $self->_process( $options, $self->_enter('--net'), @command );
}

sub _enter ( $self, @namespaces ) {
    return $self->is_isolated ? ( 'nsenter', '--target', $self->{init_pid}, @namespaces ) : ();
}

sub _process ( $self, $options, @command ) {
    return Test::Cluster::Process->new( %$options, dir => $self->dir, command => \@command );
}

sub start_sshd ($self) {
    my ( $config, $pid_file ) = ( $self->path('/etc/ssh/sshd_config'), $self->local_path( $self->sshd_pid_file ) );
    spew( $self->local_path($config), $self->ssh->server_config($self) );
    unlink $pid_file;
    mkdir '/run/sshd', oct 755 if $> == 0 && !$self->is_isolated;    # root's sshd insists on this empty directory
    my $sshd = $self->{sshd} = $self->spawn( $self->ssh->sshd, '-D', '-e', '-f', $config );
    wait_for 'sshd on ' . $self->name,
        sub { -s $pid_file || !$sshd->is_running && give_up( 'sshd did not start: ' . $sshd->log ) };
    return;
}

sub stop_sshd ($self) {
    my $sshd = delete $self->{sshd} // return;
    my @pids = grep { program_of($_) =~ /\Asshd/ } $sshd->pid, descendants( $sshd->pid );
    kill 'KILL', @pids;
    wait_for 'sshd to end on ' . $self->name, sub {
        !$sshd->is_running && !grep { is_alive($_) } @pids;
    };
    return;
}

sub power_off ($self) {
    kill 'KILL', delete $self->{init_pid} // ();
    $_->kill for grep { defined } delete $self->@{qw(sshd init)};
    return;
}

1;
