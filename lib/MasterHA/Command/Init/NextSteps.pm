package MasterHA::Command::Init::NextSteps;
use MasterHA::Class;

use File::Spec;
use List::Util            qw(any);
use MasterHA::Node::Shell qw(shell_line);
use Types::Standard       qw(ArrayRef Str);

# What a new config still lacks that is no fault to the check, and how to start its manager.

has remedies => ( is => 'ro', isa => 'MasterHA::Check::Remedies', required => 1, handles => [qw(config command)] );

# Where systemd would find our units. They run as root, with root's keys, so another user's check says nothing of them.
has unit_dirs => (
    is      => 'ro',
    isa     => ArrayRef [Str],
    default => sub {
        [ $> == 0 ? map { "$_/systemd/system" } qw(/etc /usr/local/lib /usr/lib /lib) : () ]
    }
);

# Each is [ sentence, lines to paste... ].
sub list ( $self, $is_unfit ) {
    my $path = $self->config->path;
    return (
        $self->_has_any('repl_password') ? ()
        : ["An old master cannot become a replica, after a failover or in a switchover: set repl_password in $path."],
        $self->_has_any(qw(master_vip http_listen master_ip_failover_script)) ? ()
        : [
            "Nothing will move the clients to a new master: set master_vip, http_listen (for HAProxy) or master_ip_failover_script in $path."
        ],
        $self->_has_any(qw(event_script report_script)) ? ()
        : ["Nobody will be notified of a failover or of trouble: set event_script in $path."],
        $is_unfit ? [ 'Correct what was found above, and check again:', $self->command('masterha_check_repl') ] : (),
        [ ( $is_unfit ? 'Then start' : 'Start' ) . ' the manager:', $self->_start_lines ],
    );
}

sub _has_any ( $self, @keys ) {
    return any { defined $self->config->first->$_ } @keys;
}

sub _start_lines ($self) {
    my $config = $self->config;
    my ( $in_directory, $app ) =
        File::Spec->rel2abs( $config->path ) =~ m{\A/etc/masterha/(conf[.]d/)?(\w[\w.-]*)[.]cnf\z}a;
    my $unit = $in_directory ? 'masterha-manager' : 'masterha-manager@';
    return $self->command( masterha_manager => '--keep_running' )
        if !defined $app || defined $config->global_conf || !any { -e "$_/$unit.service" } @{ $self->unit_dirs };

    # A supervisor that runs already looks for new configs at a reload.
    return "systemctl is-active --quiet $unit && systemctl reload $unit", "systemctl enable --now $unit"
        if $in_directory;
    return shell_line( qw(systemctl enable --now), "$unit$app" );
}

1;
