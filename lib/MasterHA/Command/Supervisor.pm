package MasterHA::Command::Supervisor;
use MasterHA::Class;

use MasterHA::Config::Directory qw(configs_in);
use MasterHA::Daemon::Healer    ();               # for the managers to share
use MasterHA::Daemon::Preload   qw(warm_up);
use MasterHA::Daemon::Supervisor;
use MasterHA::Error qw(fail);

# masterha_manager --conf_dir: one manager for each config, forked from here so that all share the loaded code.

use constant ONE_CLUSTER_FLAGS => qw(conf check_only interactive new_master_host new_master_port);

has command => ( is => 'ro', isa => 'MasterHA::Command::Manager', required => 1, handles => [qw(flag log)] );

sub run ($self) {
    my $command = $self->command;
    $command->usage_error("--$_ is about one cluster, so it cannot go with --conf_dir.")
        for grep { $self->flag($_) } ONE_CLUSTER_FLAGS;
    my $find = sub () {
        configs_in( map { $self->flag($_) } qw(conf_dir global_conf) );
    };
    fail( 'There is no APP.cnf in ' . $self->flag('conf_dir') . '.', kind => 'config' ) if !$find->();

    my $supervisor = MasterHA::Daemon::Supervisor->new(
        log          => $self->log,
        http_listen  => $command->http_flag,
        find_configs => $find,
        manage       => sub ( $path, $line ) { $self->_manage( $path, $line ) },
    );
    my $note = sub ( $name, @ ) { push @{ $supervisor->signals }, $name };
    local $SIG{USR1} = $note;
    $command->on_stop_signal($note);
    $self->log->info("MasterHA $MasterHA::VERSION is starting.");
    warm_up();
    $supervisor->run;
    return 0;
}

# In the child. masterha_check_status and masterha_stop know a manager by its name.
sub _manage ( $self, $path, $line ) {
    my $command = $self->command;
    local $0 = "masterha_manager --conf=$path";
    return ref($command)->new( arguments => [ "--conf=$path", $command->arguments ], line => $line )->execute;
}

1;
