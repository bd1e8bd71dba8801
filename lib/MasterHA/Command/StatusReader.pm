package MasterHA::Command::StatusReader;
use MasterHA::Class;

# What masterha_check_status and masterha_stop share: finding a manager's status file.

use MasterHA::Error qw(fail);
use MasterHA::Report::StatusFile;

extends 'MasterHA::Command';

use constant CONF_DIR => '/usr/local/masterha/conf';

sub flags ($self) {
    return {
        all            => 0,
        'ping_limit=i' => 10,
        map { ( "$_=s" => undef ) }
            qw(conf global_conf app status_dir|workdir|manager_workdir log_output|manager_log basedir baselog),
    };
}

sub new_flags ($self) {
    return { 'service_dir=s' => '/service' };
}

sub has_log ($self) { return 0 }

sub apps ($self) {
    return $self->_supervised_apps if $self->flag('all');
    return $self->flag('app') // $self->usage_error('Give --conf=FILE, --app=APP or --all.')
        if !defined $self->flag('conf');
    require MasterHA::Config;
    return MasterHA::Config->app_of( $self->flag('conf') );
}

# Returns the app's StatusFile, and its log's name if that is known.
sub locate ( $self, $app ) {
    my ( $workdir, $log ) = $self->_places($app);
    fail("The work directory $workdir of $app does not exist. Has the manager ever run? Check manager_workdir.")
        if !-d $workdir;
    return ( MasterHA::Report::StatusFile->new( workdir => $workdir, app => $app ), $log );
}

sub _places ( $self, $app ) {
    my ( $all, $conf, $workdir, $basedir, $baselog ) = map { $self->flag($_) } qw(all conf workdir basedir baselog);
    return ( "$basedir/$app", defined $baselog ? "$baselog/$app/$app.log" : undef ) if $all && defined $basedir;

    undef $conf                                    if $all;
    return ( $workdir, $self->flag('log_output') ) if !defined $conf && defined $workdir;
    my $first = $self->load_config( $conf // CONF_DIR . "/$app.cnf" )->first;
    return ( $first->manager_workdir, $first->manager_log );
}

sub _supervised_apps ($self) {
    my $path = $self->flag('service_dir');
    opendir my $directory, $path or fail("--all cannot list $path: $!. Name the directory with --service_dir.");
    my @apps = sort map { /\Amasterha_(.+)/s } readdir $directory;
    print {*STDERR} "There is no masterha_APP entry in $path.\n" if !@apps;
    return @apps;
}

1;
